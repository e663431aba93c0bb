# ResNet-50 on ImageNet with 16 IPUs: a short name for the recipe that it extends.
extends: resnet50_16ipus_8k_bn_pipeline
