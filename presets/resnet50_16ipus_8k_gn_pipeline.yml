# ResNet-50 on ImageNet with 16 IPUs, with group norm in place of batch norm.
extends: resnet50_16ipus_8k_bn_pipeline
norm-layer: {name: group_norm, num_groups: 32}
