# Your own pictures, from a folder for each class: ResNet-18 with random crops and flips.
#   ipucli train --config photos --dataset-path FOLDER
model-name: resnet18
norm-layer: {name: custom_batch_norm, momentum: 0.9}
dataset: folder
image-size: 128
augment: true

micro-batch-size: 16
num-epochs: 30
precision: "32.32"

optimizer: adamw
weight-decay: 0.05
label-smoothing: 0.1
lr-schedule: CosineAnnealing
lr-schedule-params: {lr: 0.001, warmup_ratio: 0.1}

validations-per-epoch: 1
keep-checkpoint-max: 2
