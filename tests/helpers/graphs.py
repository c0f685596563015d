"""Builds TF1 graphs, and runs them in a session for reference."""

import contextlib

import tensorflow as tf

from harness import convert, scratch

v1 = tf.compat.v1


@contextlib.contextmanager
def tf1_graph():
    """A graph with reference variables and Switch/Merge control flow, and its session."""
    v1.disable_control_flow_v2()
    try:
        with (
            tf.Graph().as_default(),
            v1.variable_scope("", use_resource=False),
            v1.Session() as session,
        ):
            yield session
    finally:
        v1.enable_control_flow_v2()


def write(graph_def, name="model.pb"):
    path = scratch() / name
    text = name.endswith("txt")
    path.write_bytes(str(graph_def).encode() if text else graph_def.SerializeToString())
    return path


def session_outputs(session, outputs, calls):
    """A dict of outputs for each call, which is a dict of arrays by the name of a node."""
    return [session.run(outputs, {f"{name}:0": x for name, x in one.items()}) for one in calls]


def check_graph(session, outputs, calls, *flags, interpreted=True):
    """Freezes the session's graph, and compares its conversion with the session."""
    named = {f"y{i}": tf.identity(y, f"y{i}") for i, y in enumerate(tf.nest.flatten(outputs))}
    frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, list(named))
    converted = convert(write(frozen), "--outputs", ",".join(named), *flags)
    return converted.matches(calls, session_outputs(session, named, calls), interpreted=interpreted)


def save_tf1(session, inputs, outputs, **options):
    """A TF1 SavedModel. `options` go to the builder's `add_meta_graph_and_variables`."""
    path = scratch() / "model"
    builder = v1.saved_model.Builder(str(path))
    signatures = {"serving_default": v1.saved_model.predict_signature_def(inputs, outputs)}
    builder.add_meta_graph_and_variables(session, ["serve"], signatures, **options)
    builder.save()
    return path
