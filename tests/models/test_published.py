import pytest

from ipucli import api
from ipucli.cluster.hardware import IPU
from ipucli.models.pretrained.known import KNOWN
from ipucli.planning.planner import judge
from tests.helpers import plan_of, verdict_of

IMAGENET = {"dataset": "imagenet", "micro_batch_size": 2}
VIT = "google/vit-base-patch16-224"


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("timm/resnet18.a1_in1k", 11_689_512),
        ("timm/resnet50.a1_in1k", 25_557_032),
        ("microsoft/resnet-50", 25_557_032),
        (VIT, 86_567_656),
    ],
)
def test_a_known_model_has_its_published_size(name, parameters):
    assert plan_of(pretrained=name, **IMAGENET).graph.trainable_parameters == parameters


@pytest.mark.parametrize("name", KNOWN)
def test_frozen_layers_cost_no_gradients_state_or_saved_activations(name):
    options = {"pretrained": name, **IMAGENET, "optimizer_params": {"momentum": 0.9}}
    options.update(gradient_accumulation_count=2, optimizer_state_offloading=False)
    (whole,), (frozen,) = (
        api.plan(**options, freeze=each)["memory"] for each in ("none", "backbone")
    )
    assert frozen["weights_bytes"] == pytest.approx(whole["weights_bytes"], 0.01)
    for part in ("gradients_bytes", "optimizer_state_bytes", "activations_bytes"):
        assert frozen[part] < whole[part] / 3


def test_a_transformer_is_split_between_its_blocks():
    plan = api.plan(pretrained=VIT, **IMAGENET, gradient_accumulation_count=16, split=4)
    stages = plan["pipeline"]["stages"]
    assert all(stage["first_layer"].endswith(("norm1", "norm2")) for stage in stages[1:])
    assert {stage["sent_bytes"] for stage in stages[:-1]} == {2 * 197 * 768 * 2}


def test_features_are_computed_once_only_if_they_never_change():
    def planned(**options):
        return api.plan("finetune", train_size=500, num_classes=5, **options)

    assert planned()["model"]["features_once"]
    assert planned()["steps"]["checkpoint_updates"] == [planned()["steps"]["total_updates"]]
    for change in ({"augment": True}, {"mixup": 0.2}, {"freeze": "block12_norm1"}):
        assert not planned(**change)["model"]["features_once"]


def test_a_run_on_ipus_computes_no_features_and_saves_each_epoch():
    resolved = verdict_of("finetune", train_size=500, num_classes=5, dataset_path="a").resolved
    plan = judge(resolved, resolved.launch, IPU).plan
    assert (plan.features_once, plan.training.steps.checkpoint_count) == (False, 40)
