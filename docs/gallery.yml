# The schedules in the pictures of schedules.md.
base: &base {abstract: true, weight-updates-per-epoch: 100, num-epochs: 10, ckpts-per-epoch: 0}

const:
  <<: *base
  lr-schedule: const
  lr-schedule-params: {initial_learning_rate: 0.1}

cosine:
  <<: *base
  lr-schedule: cosine
  lr-schedule-params: {initial_learning_rate: 0.1, epochs_to_total_decay: 10}

polynomial:
  <<: *base
  lr-schedule: polynomial
  lr-schedule-params: {initial_learning_rate: 0.1, epochs_to_total_decay: 10, end_learning_rate_ratio: 0.1, power: 2}

stepped:
  <<: *base
  lr-schedule: stepped
  lr-schedule-params: {boundaries: [3, 7], values: [0.08, 0.04, 0.01]}

WarmupHoldPolicy:
  <<: *base
  lr-schedule: WarmupHoldPolicy
  lr-schedule-params: {lr: 0.1, warmup_ratio: 0.1}

WarmupAnnealing:
  <<: *base
  lr-schedule: WarmupAnnealing
  lr-schedule-params: {lr: 0.1, warmup_ratio: 0.1}

SquareAnnealing:
  <<: *base
  lr-schedule: SquareAnnealing
  lr-schedule-params: {lr: 0.1, warmup_ratio: 0.1}

SquareRootAnnealing:
  <<: *base
  lr-schedule: SquareRootAnnealing
  lr-schedule-params: {lr: 0.1, warmup_ratio: 0.1}

InverseSquareRootAnnealing:
  <<: *base
  lr-schedule: InverseSquareRootAnnealing
  lr-schedule-params: {lr: 0.1, warmup_ratio: 0.1}

CosineAnnealing:
  <<: *base
  lr-schedule: CosineAnnealing
  lr-schedule-params: {lr: 0.1, warmup_ratio: 0.1}

PolynomialHoldDecayAnnealing:
  <<: *base
  lr-schedule: PolynomialHoldDecayAnnealing
  lr-schedule-params: {lr: 0.1, warmup_ratio: 0.1, hold_ratio: 0.4, power: 3}

NoamAnnealing:
  <<: *base
  lr-schedule: NoamAnnealing
  lr-schedule-params: {lr: 2, warmup_ratio: 0.1, d_model: 16}

StepLR:
  <<: *base
  lr-schedule: StepLR
  lr-schedule-params: {lr: 0.1, step_size: 300, gamma: 0.5}

ExponentialLR:
  <<: *base
  lr-schedule: ExponentialLR
  lr-schedule-params: {lr: 0.1, gamma: 0.996}

CyclicLR:
  <<: *base
  lr-schedule: CyclicLR
  lr-schedule-params: {step_size_up: 125, mode: triangular2}
