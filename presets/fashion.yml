# ResNet-8 on Fashion-MNIST, to over 92.5% in minutes on a CPU.
#   Add --precision 16.16 --loss-scaling 256 to rehearse it with an IPU's numerics.
model-name: cifar_resnet8
norm-layer: {name: custom_batch_norm, momentum: 0.9}
dataset: fashion-mnist
augment: true
seed: 1

micro-batch-size: 32
global-batch-size: 64
num-epochs: 20
precision: "32.32"

optimizer-params: {momentum: 0.9, nesterov: true}
l2-regularization: 0.0003
label-smoothing: 0.05
lr-schedule: CosineAnnealing
lr-schedule-params: {lr: 0.1, warmup_ratio: 0.05}

validations-per-epoch: 1/4
keep-checkpoint-max: 2
