# ResNet-8 on CIFAR-10 in fp32, to try LARS on one IPU.
extends: resnet8_test
precision: "32.32"
num-epochs: 50
validation: true
optimizer: lars
optimizer-params: {momentum: 0.9, weight_decay: 2.5e-6, eeta: 0.001, epsilon: 0}
l2-regularization: 1e-5
lr-schedule-params: {initial_learning_rate: 0.000125}
