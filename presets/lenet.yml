# LeNet-5 on MNIST, small enough for a laptop.
#   ipucli train --config lenet --dataset-path MNIST_FOLDER
model-name: lenet5
dataset: mnist
precision: "32.32"
micro-batch-size: 32
num-epochs: 10
seed: 1
optimizer-params: {momentum: 0.9}
lr-schedule-params: {initial_learning_rate: 0.0003125}  # x batch 32 = 0.01
keep-checkpoint-max: 10
