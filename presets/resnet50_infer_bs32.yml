# ResNet-50 on one IPU, 32 images at a time: for timing inference.
extends: resnet50_infer_bs1
micro-batch-size: 32
global-batch-size: 32
