# MLPerf's ResNet-50 on 4 IPUs, at a quarter of the batch.
extends: resnet50_mlperf_pod16_bs20
num-replicas: 4
global-batch-size: 480
