"""Chooses the shortcuts that suit a model and a batch."""

from __future__ import annotations

from ipucli.engine.backends.host.fast import batch_norm, forms
from ipucli.engine.backends.host.fast.lanes import side_by_side
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.backends.host.shortcuts import LayerForm, Shortcuts
from ipucli.models import operations as op
from ipucli.models.graph import Graph, Layer
from ipucli.planning.batch import Batch

_FORMS: dict[type[op.Operation], LayerForm] = {
    op.BatchNorm: batch_norm.batch_norm_form,
    op.Subsample: forms.subsample_form,
}


def choose_shortcuts(
    graph: Graph, batch: Batch, pooled: int, precision: Precision, cores: int
) -> Shortcuts:
    cohorts, lanes = side_by_side(graph, batch, pooled, cores)
    chosen = {
        x.name: _FORMS[type(x.operation)] for x in graph.layers if type(x.operation) in _FORMS
    }
    costly = [x for x in graph.layers if isinstance(x.operation, (op.Conv, op.Norm, op.Opaque))]
    # XLA's own convolutions are slow. Without any, it saves the cost of many small operations.
    through_xla = all(forms.can_join(layer, _readers(graph, layer)) for layer in costly)
    through_xla &= not (graph.losses or graph.metrics)
    # A joined layer drops most of its outputs unrounded, and an overflow among them with it.
    through_xla &= not (precision.traps or precision.nanoo)
    for conv in costly if through_xla else ():
        (pool,) = _readers(graph, conv)
        chosen.update({conv.name: forms.conv_and_pool_form, pool.name: forms.already_done_form})
    return Shortcuts(pooled, lanes, cohorts, chosen, through_xla)


def _readers(graph: Graph, layer: Layer) -> list[Layer]:
    return [reader for reader in graph.layers if layer.name in reader.inputs]
