# wandb sweep examples/sweep.yml, then the `wandb agent` line that it prints.
program: ipucli
command: [ipucli, train, --config, demo, --wandb, --sweep, --target-accuracy=0.97,
          --validations-per-epoch=1, "${args}"]
method: bayes
metric: {name: optimization_metric, goal: maximize}
parameters:
  lr_schedule_params.initial_learning_rate: {distribution: log_uniform_values, min: 1.0e-4, max: 4.0e-3}
  label_smoothing: {values: [0, 0.1]}
