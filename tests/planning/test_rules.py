import re

import pytest

from ipucli.cluster.hardware import CPU
from ipucli.config.flags import parse_flags
from ipucli.config.keywords import keyword_layer
from ipucli.config.resolve import Resolver
from ipucli.planning.planner import judge, preview
from ipucli.planning.rules import ALL_RULES
from ipucli.planning.rules.names import rule_names
from tests.helpers import REPOSITORY, only_error, rules, verdict_of

TWO = {"pipeline_splits": ["conv2d_1"], "gradient_accumulation_count": 4}
THREE = {"pipeline_splits": ["conv2d_1", "flatten"], "gradient_accumulation_count": 6}
ALS = {"auto_loss_scaling": True}
POPRUN = {"poprun": "--num-replicas 2", "num_replicas": 2}
POPRUN_PAIRS = {"poprun": "--ipus-per-replica 2"}
RMSPROP = {"momentum": 0, "base_decay_exponent": -2, "epsilon": 1}
LARS = {"momentum": 0, "weight_decay": 0, "eeta": 0, "epsilon": 0}
STEPS = {"lr_schedule": "stepped", "lr_schedule_params": {"boundaries": [1], "values": [1, 2]}}
WARMUP = {"warmup_mode": "shift", "warmup_epochs": 0.5}
BRIEF = {**WARMUP, "warmup_epochs": 0.001}
DECAY = {"initial_learning_rate": 1, "epochs_to_total_decay": 1}
NORMED = {"model_name": "toy_model_bn", "micro_batch_size": 2}
IO_TILES = {"ipu_options": {"io_tiles.num_io_tiles": 32}}
DBN = {**NORMED, "num_replicas": 2, "dbn_replica_group_size": 2}
EPOCHS = {"weight_updates_per_epoch": 5}
ONE_LONG_EXECUTION = {
    "config": "resnet50_mlperf_pod16_bs20",
    **dict.fromkeys(["logs_per_epoch", "ckpts_per_epoch"], "1/40"),
    "first_ckpt_epoch": 0,
}
RESNET = {"pretrained": "timm/resnet18.a1_in1k", "micro_batch_size": 2}
DINO = {"pretrained": "facebook/dinov2-small"}
OWN_PICTURES = {"dataset": "folder", "dataset_path": "data", "num_classes": 2}
OWN_PICTURES.update(train_size=64, validation_size=8, image_size=32)
ACCUMULATING = {"gradient_accumulation_count": 2}
SHARDED = {**ACCUMULATING, "num_replicas": 2, "optimizer_state_sharding": True}
SHARDED["optimizer_params"] = {"momentum": 0.9}


def nemo(name, **parameters):
    return {"lr_schedule": name, "lr_schedule_params": {"lr": 1, **parameters}, "max_steps": 100}


def sdk(**attributes):
    return {"ipu_options": {name.replace("__", "."): value for name, value in attributes.items()}}


# Each config has one mistake, and must get one finding.
CASES = [
    ("unusable-pretrained", {"pretrained": "."}),
    ("checks-skipped", {"pretrained": "lab/model"}),
    (
        "pretrained-needs-batch-norm",
        {**RESNET, "norm_layer": {"name": "group_norm", "num_groups": 2}},
    ),
    ("uneven-patches", {**DINO, "image_size": 128}),
    ("unknown-layer", {**RESNET, "freeze": "stage9"}),
    ("frozen-at-random", {"freeze": "backbone"}),
    ("saves-only-at-the-end", {**DINO, "freeze": "backbone", "dataset": "digits", "num_epochs": 2}),
    (
        "classifier-not-solved",
        {
            **DINO,
            **OWN_PICTURES,
            "image_size": 224,
            "solve_classifier": True,
            "backend": "cpu",
            "precision": "32.32",
        },
    ),
    ("classifier-epochs-exceed-run", {"classifier_epochs": 1}),
    ("weights-need-one-label", {**OWN_PICTURES, "multi_label": True, "balance_classes": True}),
    ("class-weights-length", {"class_weights": [1, 2]}),
    ("classes-not-counted", {"dataset": "imagenet", "balance_classes": True}),
    (
        "short-executions",
        {"weight_updates_per_epoch": 667, "num_epochs": 2, "save_checkpoint_steps": 100},
    ),
    ("twin-layers", {**RESNET, "dataset": "imagenet", "freeze": "conv3_block1_1_conv"}),
    ("unknown-layer", {**TWO, "recomputation": True, "recomputation_checkpoints": ["flaten"]}),
    (
        "checkpoints-need-another-schedule",
        {
            **TWO,
            "recomputation": True,
            "recomputation_checkpoints": ["flatten"],
            "pipeline_schedule": "Interleaved",
        },
    ),
    ("nothing-to-shard", {**SHARDED, "optimizer_params": {"momentum": 0}}),
    ("nothing-to-shard", {**SHARDED, "poprun": "--num-replicas 2 --num-instances 2"}),
    ("mixing-one-image", {"mixup": 0.2}),
    ("early-stopping-needs-validation", {"early_stopping": 2}),
    ("early-stopping-saves", {"early_stopping": 2, "validations_per_epoch": 2}),
    ("best-not-saved", {"early_stopping": 2, "validations_per_epoch": 2, "ckpts_per_epoch": 0}),
    ("two-kinds-of-group", {**OWN_PICTURES, "group_column": "id", "group_pattern": "x"}),
    ("invalid-pixel-range", {**OWN_PICTURES, "pixel_range": [9, 1]}),
    (
        "validates-unsaved",
        {"checkpoint_input_dir": "a", "checkpoint_output_dir": "a", "ckpts_per_epoch": 0},
    ),
    ("weights-in-fp32", {"ema_decay": 0.9}),
    (
        "raw-pixels-fused",
        {
            "micro_batch_size": 2,
            "dataset": "imagenet",
            "model_name": "resnet50",
            "raw_pixels": True,
            "fused_preprocessing": True,
            "accelerator_side_preprocess": True,
        },
    ),
    ("average-in-fp16", {"ema_decay": 0.9, "precision": "16.16"}),
    ("als-needs-plain-updates", {**ALS, "clip_gradient_norm": 1}),
    ("bfloat16-on-ipu", {"precision": "32.32", "bfloat16": True}),
    (
        "state-not-shardable",
        {
            "config": "r50",
            "optimizer": "muon",
            "optimizer_params": {},
            "precision": "16.32",
            "optimizer_state_offloading": True,
            "optimizer_state_sharding": True,
        },
    ),
    ("stochastic-depth-on-ipu", {**RESNET, "stochastic_depth": 0.1}),
    ("smoothing-too-strong", {"label_smoothing": 0.9}),
    ("host-bound", {"config": "resnet50_mlperf_pod16_bs20", "poprun": "--num-replicas 16"}),
    ("time-limit-too-short", {**ONE_LONG_EXECUTION, "time_limit": "25m"}),
    ("compile-only-disables-on-demand", {"compile_only": True}),
    ("deterministic-disables-shuffle", {"deterministic": True}),
    ("eight-bit-needs-device-preprocess", {"eight_bit_transfer": True}),
    ("fused-needs-device-preprocess", {"fused_preprocessing": True, "dataset": "imagenet"}),
    ("nothing-to-do", {"training": False, "validation": False}),
    ("nothing-to-validate", {"training": False}),
    ("input-is-not-a-start", {"checkpoint_input_dir": "old"}),
    ("launcher-and-backend", {**POPRUN, "backend": "cpu"}),
    ("compile-only-on-host", {"compile_only": True, "on_demand": False, "backend": "cpu"}),
    ("pipeline-validation-without-splits", {"pipeline_validation_model": True}),
    ("recomputation-needs-pipeline", {"recomputation": True}),
    ("device-mapping-length", {**TWO, "device_mapping": [0, 1, 2]}),
    ("device-mapping-gap", {**TWO, "device_mapping": [0, 2]}),
    ("memory-proportion-needs-pipeline", {"available_memory_proportion": [10, 20]}),
    ("memory-proportion-count", {**TWO, "available_memory_proportion": [10, 20]}),
    ("memory-proportion-is-percent", {"available_memory_proportion": [0.15]}),
    ("poprun-overrides-replicas", {**POPRUN, "num_replicas": 4}),
    ("poprun-validation-not-pipelined", {**TWO, **POPRUN_PAIRS}),
    ("poprun-validation-ipus-mismatch", POPRUN_PAIRS),
    ("poprun-ipus-mismatch", {**POPRUN_PAIRS, "validation": False}),
    ("poprun-overrides-validation-replicas", {**POPRUN, "validation_num_replicas": 4}),
    ("ckpt-all-instances-single-instance", {"ckpt_all_instances": True}),
    ("ckpt-all-instances-without-ckpts", {**POPRUN, "ckpt_all_instances": 1, "ckpts_per_epoch": 0}),
    ("device-reduction-not-distributed", {"accelerator_side_reduction": True}),
    ("image-too-small", {"model_name": "resnet18", "dataset": "mnist"}),
    ("unusual-image-size", {"model_name": "resnet18", "micro_batch_size": 2}),
    ("unknown-layer", {"pipeline_splits": ["conv2d_1 flatten"]}),
    ("splits-out-of-order", {**TWO, "pipeline_splits": ["dense"] * 2}),
    (
        "splits-out-of-order",
        {**THREE, "pipeline_splits": ["dense", "flatten"], "device_mapping": [0] * 3},
    ),
    (
        "group-norm-channels",
        {**NORMED, "norm_layer": {"name": "group_norm", "num_groups": 8}},
    ),
    (
        "group-norm-channels",
        {"model": "toy_model_bn", "norm_layer": {"name": "group_norm", "channels_per_group": 8}},
    ),
    (
        "batch-norm-in-pipeline",
        {**TWO, **NORMED, "norm_layer": {"name": "batch_norm"}},
    ),
    ("dbn-needs-single-ipu", {**TWO, **DBN}),
    ("dbn-group-not-dividing-replicas", {**NORMED, "dbn_replica_group_size": 2}),
    ("global-batch-too-small", {"micro_batch_size": 8, "global_batch_size": 4}),
    ("global-batch-rounded", {"micro_batch_size": 8, "global_batch_size": 20}),
    ("batch-exceeds-dataset", {"global_batch_size": 60_000}),
    ("epoch-repeats-data", {"weight_updates_per_epoch": 10**6}),
    ("log-interval-not-dividing-epochs", {"logs_per_epoch": "1/2", "num_epochs": 5}),
    ("out-of-range", {"first_ckpt_epoch": 5, "num_epochs": 2}),
    ("out-of-range", {"optimizer": "rmsprop", "optimizer_params": RMSPROP, "micro_batch_size": 8}),
    ("too-many-checkpoints", {"max_steps": 10**9, "save_checkpoint_steps": 1}),
    ("event-frequency-adjusted", {"weight_updates_per_epoch": 667, "logs_per_epoch": 10}),
    ("event-frequency-adjusted", {"weight_updates_per_epoch": 10, "first_ckpt_epoch": 0.25}),
    ("single-device-call", {"logs_per_epoch": 0, "ckpts_per_epoch": 0}),
    ("mirror-never-seen", {"dataset": "mnist", "score_mirrored": True}),
    (
        "no-effect",
        {
            "optimizer": "muon",
            "optimizer_params": {"rescale": True},
            "weight_decay": 1,
            "precision": "32.32",
        },
    ),
    (
        "no-effect",
        {
            "optimizer": "muon",
            "optimizer_params": {"rescale": True, "weight_decay": 1},
            "precision": "32.32",
        },
    ),
    ("lars-eeta-zero", {"optimizer": "lars", "optimizer_params": LARS}),
    ("warmup-exceeds-run", {"lr_warmup_params": {**WARMUP, "warmup_epochs": 5}}),
    ("stepped-staircase-late", {**STEPS, "lr_staircase": True, "num_epochs": 3}),
    ("als-needs-sgd", {**ALS, "optimizer": "rmsprop", "optimizer_params": RMSPROP}),
    ("als-momentum", {**ALS, "optimizer_params": {"momentum": 0.9}}),
    ("unknown-parameter", {**ALS, "optimizer_params": {"momentum": 0, "weight_decay": 1}}),
    ("als-needs-const-schedule", {**ALS, **STEPS, "num_epochs": 2}),
    ("als-warmup", {**ALS, "lr_warmup_params": WARMUP}),
    ("als-replicas-unsynchronised", {**ALS, "num_replicas": 2}),
    ("als-replicas-unsynchronised", {**ALS, **TWO, "num_replicas": 2}),
    ("als-mixed-precision", {**ALS, "precision": "16.32"}),
    (
        "interleaved-shares-ipu",
        {**TWO, "pipeline_schedule": "Interleaved", "device_mapping": [0, 0]},
    ),
    ("pipeline-accumulation", {**TWO, "gradient_accumulation_count": 6}),
    ("ipu-count", {"num_replicas": 3}),
    ("ipu-count", {"validation_num_replicas": 3}),
    ("idle-ipus", THREE),
    ("no-effect", {"fused_preprocessing": True, "accelerator_side_preprocess": True}),
    ("no-effect", {"checkpoint_input_dir": "old", "validation": False}),
    ("no-effect", {"clean_dir": True, "validation": False}),
    ("no-effect", {"training": False, "checkpoint_input_dir": "a", "checkpoint_output_dir": "b"}),
    ("no-effect", {**NORMED, "norm_layer": {"name": "batch_norm", "momentum": 0.9}}),
    ("no-effect", {"optimizer_params": {"momentum": 0, "weight_decay": 0.1}}),
    ("no-effect", {**ALS, "loss_scaling": 128}),
    ("no-effect", {**ALS, "precision": "32.32"}),
    ("no-effect", {"wandb_run_name": "x"}),
    ("checks-skipped", {"dataset": "folder", "dataset_path": "a", "global_batch_size": 10**6}),
    ("no-effect", {"precision": "32.32", "half_partials": True}),
    ("no-effect", {"pipeline_schedule": "Sequential"}),
    ("no-effect", {"stable_norm": True}),
    ("no-effect", {"validation": False, "validation_micro_batch_size": 2}),
    ("no-effect", {"training": False, "synthetic_data": "host", "num_epochs": 2}),
    ("no-effect", {"synthetic_data": "host", "dataset_path": "data"}),
    ("no-effect", {"ckpts_per_epoch": 0, "keep_checkpoint_max": 2}),
    ("no-effect", {"lr_staircase": True}),
    ("no-effect", nemo("PolynomialDecayAnnealing", cycle=True)),
    ("no-effect", nemo("CyclicLR", step_size_up=10)),
    ("fails-under-poprun", {**TWO, "ignore": None}),
    ("instance-spans-domains", {"num_replicas": 128}),
    ("instance-spans-domains", {"poprun": "--num-replicas 4 --num-ilds 2", "num_replicas": 4}),
    ("pipeline-accumulation", {**TWO, **IO_TILES}),
    ("pipeline-accumulation", {"config": "r50", "global_batch_size": 768}),
    ("dbn-with-io-tiles", {**DBN, **IO_TILES}),
    ("offload-needs-remote-buffers", {**ACCUMULATING, **sdk(device_connection__version="ipu21")}),
    (
        "offload-needs-remote-buffers",
        {**ACCUMULATING, **sdk(device_connection__enable_remote_buffers=False)},
    ),
    (
        "rounding-needs-prng-stability",
        {
            "stochastic_rounding": "REPLICA_IDENTICAL_ONLY",
            **sdk(experimental__enable_prng_stability=False),
        },
    ),
    ("conflicting-parameters", {**nemo("WarmupPolicy", warmup_steps=5), "lr_warmup_params": BRIEF}),
    ("phases-exceed-run", nemo("PolynomialHoldDecayAnnealing", hold_steps=100)),
    ("phases-exceed-run", nemo("CosineAnnealing", warmup_ratio=0.5, constant_ratio=0.5)),
    ("missing-parameter", nemo("NoamAnnealing", d_model=16, warmup_ratio=0.001)),
    ("warmup-exceeds-run", nemo("CosineAnnealing", warmup_steps=200)),
    ("schedule-disagrees-with-run", nemo("CosineAnnealing", max_steps=200)),
    ("schedule-disagrees-with-run", nemo("StepLR", step_size=50, last_epoch=9)),
    ("rate-is-zero", {"lr_schedule": "cosine", "lr_schedule_params": DECAY, "num_epochs": 2}),
    ("schedule-ends-early", {"config": "resnet50_mlperf_pod16_bs20", "num_epochs": 80}),
    ("memory-exceeds-ipu", {"model": "resnet50", "dataset": "imagenet", "micro_batch_size": 64}),
    ("memory-exceeds-ipu", {"config": "r50", "recomputation": False}),
    ("memory-exceeds-ipu", {"config": "r50", "validation_micro_batch_size": 500}),
    ("plateau-needs-validation", nemo("ReduceLROnPlateau", monitor="val_loss")),
    ("adamw-in-fp16", {"precision": "16.16", "optimizer": "adamw"}),
    ("resume-needs-folder", {"resume": True}),
    ("plateau-mode", {**nemo("ReduceLROnPlateau", monitor="accuracy"), **EPOCHS}),
    ("decay-never-begins", STEPS),
    ("decay-never-begins", nemo("StepLR", step_size=100)),
    ("decay-never-begins", {**nemo("StepLR", step_size=20, interval="epoch"), **EPOCHS}),
    ("decay-never-begins", nemo("CyclicLR", lr=None)),
    ("decay-never-begins", {**nemo("ReduceLROnPlateau", patience=18), **EPOCHS}),
    ("decay-cut-short", {"config": "r50", "num_epochs": 60}),
    (
        "decay-cut-short",
        {**STEPS, "lr_schedule_params": {"boundaries": [0.5, 2], "values": [3, 2, 1]}},
    ),
    ("decay-too-fast", {**nemo("ExponentialLR", gamma=0.5), **EPOCHS}),
    ("batch-norm-of-one", {"model_name": "toy_model_bn", "gradient_accumulation_count": 64}),
    ("no-dataset-path", {"dataset": "folder", "ignore": "checks-skipped"}),
    ("too-few-classes", {"dataset": "digits", "num_classes": 5}),
    ("too-few-classes", {"dataset": "digits", "class_names": ["a", "b"]}),
    ("too-few-classes", {"synthetic_data": "host", "class_names": [*"abc"], "num_classes": 2}),
    ("too-few-classes", {"dataset": "cifar100", "num_classes": 10}),
    ("wrong-dataset-size", {"dataset": "digits", "validation_size": 100}),
    (
        "validation-batch-too-large",
        {
            "validation_micro_batch_size": 2**15,
            "validation_num_replicas": 64,
            "ignore": "memory-exceeds-ipu",
        },
    ),
    ("out-of-range", {"time_limit": 2}),
    ("no-effect", {"backend": "cpu", "half_partials": True}),
    ("no-effect", {"precision": "32.32", "stochastic_rounding": "OFF"}),
    ("no-effect", {"training": False, "synthetic_data": "host", "augment": True}),
]
# These give advice in words, or need a change outside the config.
WITHOUT_A_SETTING = {
    "classifier-not-solved",
    "host-bound", "unusable-pretrained", "saves-only-at-the-end",
    "nothing-to-validate", "unusual-image-size", "unknown-layer", "instance-spans-domains",
    "poprun-validation-ipus-mismatch", "poprun-ipus-mismatch", "rate-is-zero",
    "schedule-ends-early", "no-effect", "checks-skipped",
}  # fmt: skip
SETTING = re.compile(r"([\w.-]+): (\[.*?\]|\{.*?\}|[^\s,]+)(?: or ([^\s,]+))?")


def judged(options):
    return verdict_of(**{"ignore": "fails-under-poprun", **options})


def fixes(hint):
    """Each way out that a hint spells as settings: "set a: 1 or 2, or b: 3 and c: 4"."""
    for way in (hint or "").partition("set ")[2].split(", or "):
        settings = SETTING.findall(way)
        for choice in (1, 2):
            if settings and settings[0][choice]:
                yield [word for each in settings for word in (f"--{each[0]}", each[choice])]


@pytest.mark.parametrize(("rule", "options"), CASES, ids=[rule for rule, _ in CASES])
def test_one_mistake_gives_one_finding_and_each_fix_removes_it(rule, options):
    verdict = judged(options)
    assert rules(verdict) == [rule]
    ways = list(fixes(verdict.findings[0].hint))
    assert ways or rule in WITHOUT_A_SETTING
    for words in ways:
        below = keyword_layer({**options, "config": None})
        flags = parse_flags([*words, "--config", options.get("config", "null")])[0]
        mended = preview(Resolver(flags, base=[below]).one())
        assert mended.plan, (words, mended.findings)
        assert (rule, verdict.findings[0].option) not in [(f[0], f.option) for f in mended.findings]


UNDER_MPI = [
    ("processes-set-replicas", {}),
    ("processes-set-replicas", {"num_replicas": 2, "validation_num_replicas": 1}),
    ("processes-not-dividing-replicas", {"num_replicas": 1}),
    ("launcher-and-backend", {"num_replicas": 2, "backend": "ipu"}),
]


@pytest.mark.parametrize(("rule", "options"), UNDER_MPI)
def test_processes_share_the_replicas(monkeypatch, rule, options):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    assert rules(verdict_of(**options)) == [rule]


def test_every_rule_has_a_case():
    with_plugins = ("old-spelling", "schedule-fails", "model-fails", "own-keras-model")
    covered = {rule for rule, _ in CASES + UNDER_MPI}
    assert {rule.name for rule in ALL_RULES} - covered == {"not-under-poprun", *with_plugins}


def test_training_without_the_poprun_that_the_config_names_is_a_warning():
    resolved = Resolver(keyword_layer(POPRUN)).one()
    assert rules(judge(resolved, resolved.launch), "warning") == ["not-under-poprun"]


def test_rules_that_depend_on_a_bad_value_stay_silent():
    assert only_error(verdict_of("r50", micro_batch_size="many")).rule == "invalid-number"
    assert only_error(verdict_of("r50", model_name="resnet5")).rule == "invalid-choice"
    assert only_error(verdict_of("r50", lr_schedule="cosin")).rule == "invalid-choice"


def test_a_default_that_gives_way_is_a_note_and_a_choice_a_warning():
    assert rules(verdict_of(deterministic=True), "note") == ["deterministic-disables-shuffle"]
    verdict = verdict_of(deterministic=True, shuffle=True)
    assert rules(verdict, "warning") == ["deterministic-disables-shuffle"]
    assert verdict.config.shuffle is False


@pytest.mark.parametrize(
    ("saves", "rule"),
    [
        ({}, "early-stopping-saves"),
        ({"ckpts_per_epoch": 0}, "best-not-saved"),
    ],
)
def test_saves_that_miss_a_validation_get_one_finding(saves, rule):
    verdict = verdict_of("demo", early_stopping=2, validations_per_epoch=2, **saves)
    assert {f.rule for f in verdict.findings} & {"early-stopping-saves", "best-not-saved"} == {rule}


def test_rules_of_the_ipu_do_not_stop_a_host():
    assert rules(verdict_of(num_replicas=3, backend="cpu"), "note") == ["ipu-count"]
    resolved = Resolver(keyword_layer({"num_replicas": 3})).one()
    verdict = judge(resolved, resolved.launch, CPU)
    assert rules(verdict, "warning") == ["ipu-count"]


def test_the_fix_is_in_the_terms_that_the_user_chose():
    assert only_error(verdict_of("r50", global_batch_size=768)).hint == (
        "set global-batch-size: 512 or 1024"
    )
    assert only_error(verdict_of("r50", gradient_accumulation_count=12)).hint == (
        "set gradient-accumulation-count: 8 or 16"
    )


def test_what_a_stronger_layer_leaves_idle_is_one_note():
    verdict = judged({"config": "r50", "precision": "32.32"})
    (note,) = (finding for finding in verdict.findings if finding.rule == "no-effect")
    assert note.severity == "note"
    assert note.message.endswith("half-partials and loss-scaling")


def test_every_finding_in_the_source_has_a_documented_name():
    source = "".join(path.read_text() for path in REPOSITORY.glob("ipucli/**/*.py"))
    named = re.findall(r'(?:InputError|[Ff]inding)\(\s*"([a-z-]+)"', source)
    assert len(named) > 20
    assert set(named) <= set(rule_names())
