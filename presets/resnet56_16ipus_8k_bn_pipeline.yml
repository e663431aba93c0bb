# CIFAR's ResNet-56 on ImageNet's large images with 16 IPUs, validated as a pipeline too.
extends: resnet50_16ipus_8k_bn_pipeline
model-name: cifar_resnet56
pipeline-splits:
  - conv2_block4_post_addition_relu
  - conv2_block7_post_addition_relu
  - conv3_block4_post_addition_relu
pipeline-validation-model: true
available-memory-proportion: [13.5]
