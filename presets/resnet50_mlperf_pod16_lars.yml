# MLPerf's ResNet-50 on 16 IPUs with LARS: a larger batch and fewer epochs.
extends: resnet50_mlperf_pod16_bs20
micro-batch-size: 18
global-batch-size: 3520  # Runs as 3456, as it does in Graphcore's application.
num-epochs: 38

optimizer: lars
optimizer-params: {momentum: 0.9, weight_decay: 5e-5, eeta: 0.001, epsilon: 0}
l2-regularization: 5e-5
lr-schedule-params:
  initial_learning_rate: 0.003045455
  epochs_to_total_decay: 36
  end_learning_rate_ratio: 9.32836e-6
  power: 2
lr-warmup-params.warmup_epochs: 2

gather-conv-output: false
max-reduce-many-buffer-size: 216
first-ckpt-epoch: 2
validation-micro-batch-size: 108
