# ResNet-50 on ImageNet with 16 IPUs: 4 replicas of a 4-stage pipeline, all in fp16.
#   ipucli train --config resnet50_16ipus_8k_bn_pipeline --dataset-path IMAGENET_FOLDER
model-name: resnet50
stable-norm: true
dataset: imagenet
accelerator-side-preprocess: true
eight-bit-transfer: true

micro-batch-size: 16
num-replicas: 4
global-batch-size: 8192
num-epochs: 100

optimizer-params: {momentum: 0.9}
l2-regularization: 1e-4
lr-schedule: cosine
lr-schedule-params:
  initial_learning_rate: 0.0001220703125  # 2^-13, so 1 at this batch
  epochs_to_total_decay: 100
lr-warmup-params: {warmup_mode: mask, warmup_epochs: 5}
lr-staircase: true

precision: "16.16"
loss-scaling: 128
half-partials: true

pipeline-splits: [conv2_block2_out, conv3_block1_out, conv4_block2_out]
recomputation: true
optimizer-state-offloading: false
available-memory-proportion: [15]
