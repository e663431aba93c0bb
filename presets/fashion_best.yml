# ResNet-9 on Fashion-MNIST, to over 94.5%.
#   ipucli train --config fashion_best --download
model-name: resnet9_narrow
norm-layer: {name: custom_batch_norm, momentum: 0.9}
dataset: fashion-mnist
augment: true
random-erasing: 0.5
seed: 1

micro-batch-size: 64
global-batch-size: 128
num-epochs: 22
precision: "32.32"

optimizer-params: {momentum: 0.9, nesterov: true}
l2-regularization: 0.0005
label-smoothing: 0.1
lr-schedule: WarmupAnnealing
lr-schedule-params: {lr: 0.15, warmup_ratio: 0.15}

validations-per-epoch: 1/11
keep-checkpoint-max: 2
