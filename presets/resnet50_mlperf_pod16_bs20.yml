# MLPerf's ResNet-50 on 16 IPUs, in 7 stages to make room for micro batch 20.
extends: resnet50_mlperf_bs16
micro-batch-size: 20
global-batch-size: 1920
num-epochs: 40

pipeline-splits:
  - conv2_block1_out
  - conv2_block3_out
  - conv3_block1_out
  - conv3_block3_out
  - conv4_block1_out
  - conv4_block4_out
device-mapping: [0, 0, 0, 0, 0, 0, 0]
available-memory-proportion: [15]
gather-conv-output: true

validation-micro-batch-size: 115
