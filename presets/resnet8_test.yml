# One epoch of ResNet-8 on CIFAR-10 and one IPU, to see that an installation works.
model-name: cifar_resnet8
dataset: cifar10
micro-batch-size: 8
validation: false
