"""A config while the rules judge it, with everything that can be derived from it."""

from __future__ import annotations

import contextlib
import dataclasses
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from ipucli.cluster.hardware import BACKENDS, CPU, IPU, BackendKind
from ipucli.cluster.launch import Launch
from ipucli.config.catalogue import CATALOGUE
from ipucli.config.options import Config
from ipucli.config.resolve import Resolved
from ipucli.datasets.catalogue import Dataset, Storage
from ipucli.models.builder import NormChoice
from ipucli.models.catalogue import Model, build_graph
from ipucli.models.graph import Graph, first_trained_layer, for_training
from ipucli.models.operations import Opaque, Preprocess
from ipucli.models.preparation import IMAGENET_SCALING
from ipucli.optimizers.catalogue import slot_names
from ipucli.planning.chosen_dataset import chosen_dataset
from ipucli.planning.conditions import solves_on_this_host
from ipucli.planning.memory import Costs, Sizing, costs_of
from ipucli.planning.pipeline import Placement, depth_multiple, power_of_two_from
from ipucli.planning.steps import ONE_STEP, Batch, Steps, Validation, accumulation_for, plan_steps
from ipucli.schedules.catalogue import Schedule
from ipucli.schedules.curve import Curve, Horizon, staircase, warm_up

if TYPE_CHECKING:
    from ipucli.models.pretrained.published import Published

# A layer's variance can be a hundredth of the 1 that its moving variance starts from.
_MOST_OF_FIRST_STATISTICS = 0.01


class UndecidableError(Exception):
    """A rule read an option that already has an error.

    The rule is dropped, so one mistake gives one error however much depends on it.
    """


class _Guarded:
    """Stands in for a Config of which some values are unknown."""

    def __init__(self, config: Config, broken: set[str]) -> None:
        self._config, self._broken = config, broken

    def __getattr__(self, attribute: str) -> Any:
        if attribute.replace("_", "-") in self._broken:
            raise UndecidableError
        return getattr(self._config, attribute)

    @property
    def model_title(self) -> str:
        return str(self.pretrained or self.model_name)

    def value(self, name: str) -> Any:
        return getattr(self, name.replace("-", "_"))


class Draft:
    """Derived values are cached, so a rule that changes an option runs before its readers."""

    def __init__(
        self, resolved: Resolved, launch: Launch, *, is_preview: bool, auto: BackendKind = IPU
    ) -> None:
        self.auto = auto
        self.resolved, self.launch, self.is_preview = resolved, launch, is_preview
        self.settled, self.is_being_judged = resolved.config, True
        self.broken = set(resolved.broken)

    @classmethod
    def previewing(cls, resolved: Resolved) -> Draft:
        """For where it is meant to run, which a `poprun` key or flag may say."""
        launch = resolved.launch
        launch = launch if launch.poprun else resolved.intended_launch or launch
        is_for_host = not launch.poprun and solves_on_this_host(resolved.config)
        return cls(resolved, launch, is_preview=True, auto=CPU if is_for_host else IPU)

    @property
    def config(self) -> Config:
        return cast(Config, _Guarded(self.settled, self.broken)) if self.broken else self.settled

    def change(self, **values: Any) -> None:
        self.settled = dataclasses.replace(self.settled, **values)

    def rank(self, name: str) -> int:
        """Higher for an option that a stronger layer set, and -1 for a default."""
        return self.resolved.ranks.get(name, -1) if self.settled.is_set(name) else -1

    def blame(self, *names: str) -> str:
        """Which of these options to point at: the first of those that were set last."""
        return max(names, key=self.rank)

    @property
    def backend(self) -> BackendKind:
        return BACKENDS.get(self.config.backend, self.auto)

    @property
    def stages(self) -> int:
        return len(self.config.pipeline_splits) + 1

    @property
    def device_mapping(self) -> tuple[int, ...]:
        return self.config.device_mapping or tuple(range(self.stages))

    @property
    def ipus_per_replica(self) -> int:
        return power_of_two_from(max(self.device_mapping) + 1)

    @cached_property
    def dataset(self) -> Dataset:
        config = self.config
        dataset = chosen_dataset(config, lambda: self.batch.size)
        with contextlib.suppress(UndecidableError):  # The data's size can be judged all the same.
            if model := self.published:
                dataset = dataset.for_published_model(model.preparation, config.image_size)
        framing = config.framing if dataset.source.resizes else None
        return dataset._replace(preparation=dataset.preparation.framed(framing))

    @cached_property
    def published(self) -> Published | None:
        """The pretrained model, if there is one and this machine knows it. Raises ModelError."""
        if not (name := self.config.pretrained):
            return None
        from ipucli.models.pretrained.hub import describe  # Other configs need not wait for it.

        found = describe(name, self.config.pretrained_record)
        return found.with_pooled_patches() if found and self.config.pool_patches else found

    @property
    def is_model_unknown(self) -> bool:
        return bool(self.config.pretrained) and not self.published

    @property
    def model(self) -> Model:
        name = self.config.model_name
        if self.is_model_unknown:
            raise UndecidableError
        return self.published.model if self.published else CATALOGUE.models[name]

    @cached_property
    def whole_graph(self) -> Graph:
        """The model as it is scored: with nothing frozen, and no branch dropped."""
        config, dataset = self.config, self.dataset
        fused = config.fused_preprocessing and dataset.scaling == IMAGENET_SCALING
        return build_graph(
            self.model,
            dataset.image_shape,
            dataset.classes,
            NormChoice(**config.norm_layer),
            Preprocess(fused) if config.accelerator_side_preprocess else None,
            config.eight_bit_transfer,
        )

    @cached_property
    def graph(self) -> Graph:
        config, graph = self.config, self.whole_graph
        frozen = first_trained_layer(graph, config.freeze) or 0
        return for_training(graph, frozen, config.stochastic_depth) if config.training else graph

    @property
    def computes_features_once(self) -> bool:
        """Whether the classifier gets the same features for an image whenever it comes."""
        config, graph = self.config, self.graph
        changes = config.trivial_augment or config.random_erasing or config.mixes_pairs
        changes = changes or config.vertical_flip or self.dataset.augments
        is_steady = not (changes or config.synthetic_data)
        # A record's label is known only once it is read, and MLPerf must time all of the work.
        is_streamed = self.dataset.source.storage is Storage.TFRECORDS or config.mlperf_logging
        if not (is_steady and config.training) or is_streamed or graph.has(Opaque):
            return False
        *backbone, last = graph.layers
        is_frozen = graph.frozen_parameters and not any(layer.is_trained for layer in backbone)
        is_frozen = is_frozen and last.inputs == (backbone[-1].name,)
        may_be_on_host = self.is_preview and config.backend == "auto" and not self.launch.poprun
        return bool(
            is_frozen and last.is_trained and (not self.backend.has_tiles or may_be_on_host)
        )

    @property
    def solves(self) -> bool:
        is_asked = self.config.solve_classifier and self.dataset.source.is_own_pictures
        return is_asked and not self.backend.has_tiles and self.computes_features_once

    @property
    def why_statistics_are_measured(self) -> str:
        """Why batch norm's moving statistics would not suit the model. It is empty if they do."""
        config, momenta = self.config, self.graph.measurable_statistics
        if config.synthetic_data or not momenta:
            return ""
        if config.ema_decay:
            return "the weights are averaged"
        by_layers = momenta.keys() - self.graph.optimizer_statistics.keys()
        if by_layers and self.backend.has_tiles and self.stages > 1:
            return "the SDK does not update them in a pipeline"
        moves = self.steps.total_updates * (self.batch.accumulation if by_layers else 1)
        is_short = max(momenta.values()) ** moves > _MOST_OF_FIRST_STATISTICS
        return "the run is too short for their momentum" * is_short

    @property
    def replicas(self) -> int:
        asked = self.config.num_replicas
        return self.launch.poprun.replicas if self.launch.poprun else asked

    @cached_property
    def batch(self) -> Batch:
        config = self.config
        micro, replicas = config.micro_batch_size, self.replicas
        accumulation = config.gradient_accumulation_count or 1
        if config.global_batch_size:
            accumulation = accumulation_for(config.global_batch_size, micro, replicas)
        return Batch(micro, accumulation, replicas, self.launch.instances)

    @property
    def overlaps_io(self) -> bool:
        """With I/O tiles, a Grouped pipeline moves data while it computes."""
        grouped = self.stages > 1 and self.config.pipeline_schedule == "Grouped"
        return grouped and bool((self.config.ipu_options or {}).get("io_tiles.num_io_tiles"))

    def workable_accumulations(self, count: int) -> list[int]:
        """`count` if the pipeline can run it, and otherwise its neighbours that it can."""
        if self.stages == 1 or not self.config.training:
            return [max(1, count)]
        if self.overlaps_io:
            return [max(count, 2 * self.stages + 2)]
        multiple = depth_multiple(self.config.pipeline_schedule, self.device_mapping, training=True)
        below, above = count - count % multiple, count + -count % multiple
        return sorted({max(below, multiple), max(above, multiple)})

    @property
    def validation_ipus_per_replica(self) -> int:
        return self.ipus_per_replica if self.config.pipeline_validation_model else 1

    @property
    def validation_replicas(self) -> int:
        ipus = self.config.num_replicas * self.ipus_per_replica
        return self.config.validation_num_replicas or ipus // self.validation_ipus_per_replica

    @property
    def validation_depth(self) -> int:
        """The micro batches of a replica in one batch: twice the stages, if the schedule allows."""
        if not self.config.pipeline_validation_model:
            return 1
        overlap = depth_multiple(self.config.pipeline_schedule, self.device_mapping, training=False)
        return 2 * self.stages + -2 * self.stages % overlap

    @cached_property
    def validation(self) -> Validation:
        config, ipus = self.config, self.validation_ipus_per_replica
        pipelined = config.pipeline_validation_model
        batch = Batch(
            config.validation_micro_batch_size or config.micro_batch_size,
            self.validation_depth,
            self.validation_replicas,
            self.launch.instances,
        )
        return Validation(self.dataset.validation_size, batch, ipus, pipelined)

    @property
    def costs(self) -> Costs:
        return costs_of(self.graph, self.config.precision, self.config.eight_bit_transfer)

    @property
    def training_sizing(self) -> Sizing:
        config, batch = self.config, self.batch
        cycles = bool(config.lr_schedule_params.get("cycle_momentum"))
        slots = slot_names(config.optimizer, config.optimizer_params, cycles=cycles)
        sizing = Sizing.of(config, batch.micro, training=True)
        kept = len(slots) + bool(config.ema_decay)
        shards = max(1, batch.local_replicas * config.optimizer_state_sharding)
        return sizing._replace(accumulates=batch.accumulation > 1, slots=kept, shards=shards)

    @property
    def validation_sizing(self) -> Sizing:
        config = self.config
        micro = config.validation_micro_batch_size or config.micro_batch_size
        return Sizing.of(config, micro, training=False)

    @cached_property
    def training_placement(self) -> Placement:
        splits, sizing = self.config.pipeline_splits, self.training_sizing
        costs = self.costs.with_checkpoints(self.config.recomputation_checkpoints)
        return Placement(costs, splits, self.device_mapping, sizing, self.batch.accumulation)

    @cached_property
    def validation_placement(self) -> Placement:
        validation, sizing = self.validation, self.validation_sizing
        depth = validation.batches * validation.batch.accumulation
        if not validation.pipelined:
            return Placement(self.costs, (), (0,), sizing, depth)
        return Placement(
            self.costs, self.config.pipeline_splits, self.device_mapping, sizing, depth
        )

    @cached_property
    def steps(self) -> Steps:
        """Rules about steps bind only a run that trains, on data of a known size."""
        is_guess = "train-size" in self.dataset.assumed
        if not self.config.training or ((is_guess or self.solves) and self.is_being_judged):
            raise UndecidableError
        return (
            ONE_STEP
            if self.solves
            else plan_steps(self.config, self.batch, self.dataset.train_size)
        )

    @cached_property
    def horizon(self) -> Horizon:
        return Horizon(self.steps.updates_per_epoch, self.steps.total_updates, self.batch.size)

    @property
    def schedule(self) -> Schedule:
        return CATALOGUE.schedules[self.config.lr_schedule]

    @cached_property
    def curve(self) -> Curve:
        config, horizon = self.config, self.horizon
        if self.solves:
            return Curve(lambda _: 0.0)
        curve = self.schedule.fitted(horizon, config.lr_schedule_params)
        if warmup := config.lr_warmup_params:
            updates = int(horizon.updates(warmup["warmup_epochs"]))
            curve = warm_up(curve, warmup["warmup_mode"], updates)
        return staircase(curve, self.steps.updates_per_epoch) if config.lr_staircase else curve
