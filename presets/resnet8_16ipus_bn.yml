# ResNet-8 on CIFAR-10 as 16 replicas, with Keras's own batch norm.
extends: resnet8_test
norm-layer: {name: batch_norm}
accelerator-side-preprocess: true
eight-bit-transfer: true
half-partials: true

micro-batch-size: 25
num-replicas: 16
global-batch-size: 2000
num-epochs: 70
validation: true

l2-regularization: 1e-4
lr-schedule: cosine
lr-schedule-params: {initial_learning_rate: 0.0001220703125, epochs_to_total_decay: 65}
lr-warmup-params: {warmup_mode: shift, warmup_epochs: 5}
