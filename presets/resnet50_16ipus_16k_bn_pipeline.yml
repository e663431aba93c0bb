# ResNet-50 on ImageNet with 16 IPUs at batch 16,384, with the weights in fp32.
extends: resnet50_16ipus_8k_bn_pipeline
global-batch-size: 16384
precision: "16.32"
stable-norm: false
optimizer-state-offloading: true
lr-schedule-params.epochs_to_total_decay: 95
lr-warmup-params.warmup_mode: shift
