# ResNet-50 on one IPU, 16 images at a time: for timing inference.
extends: resnet50_infer_bs1
micro-batch-size: 16
global-batch-size: 16
