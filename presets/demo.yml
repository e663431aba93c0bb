# A first run: LeNet-5 on handwritten digits that ship with ipucli.
#   ipucli train --config demo
extends: lenet
dataset: digits
num-epochs: 20
ckpts-per-epoch: 1/10
label-smoothing: 0.1
lr-schedule: cosine
lr-schedule-params: {initial_learning_rate: 0.001, epochs_to_total_decay: 19}
lr-warmup-params: {warmup_mode: shift, warmup_epochs: 1}
