"""Rewriting a graph's large matrix products to run in int8.

Every token gets its own scale. ONNX Runtime's dynamic quantisation takes one scale from the
whole batch, which would make a study's answer depend on its neighbours.
"""

import math

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

SMALLEST_MATRIX = 128 * 128  # below this, scaling costs more than int8 saves
WEIGHT_RANGE = 64  # 2 * 255 * 64 fits 16 bits, so CPUs without VNNI do not saturate

CONSTANTS = {
    "int8.rows": np.array([0]),
    "int8.last": np.array([-1]),
    "int8.least": np.array(1e-30, np.float32),
    "int8.weight_range": np.array(WEIGHT_RANGE, np.float32),
    "int8.step": np.array(1 / 127, np.float32),
    "int8.zero": np.array(128, np.uint8),
}


def quantised(
    traced: onnx.ModelProto, weights: set[str], spared: float = 0
) -> onnx.ModelProto | None:
    """Return the graph in int8, or None if it has no product with a large weight matrix.

    The first `spared` share of those products stays in float32: early errors grow the most.
    """
    matrices = {
        value.name
        for value in traced.graph.input
        if value.name in weights
        and len(dims := value.type.tensor_type.shape.dim) == 2
        and math.prod(dim.dim_value for dim in dims) >= SMALLEST_MATRIX
    }
    products = []
    for node in traced.graph.node:
        if node.op_type in ("Transpose", "Abs") and node.input[0] in matrices:
            matrices.add(node.output[0])
        if node.op_type == "MatMul" and node.input[1] in matrices:
            products.append(node.output[0])
    if not (chosen := set(products[round(spared * len(products)) :])):
        return None
    nodes = [
        new
        for node in traced.graph.node
        for new in (
            _int8_product(*node.input, *node.output) if node.output[0] in chosen else [node]
        )
    ]
    model = onnx.ModelProto()
    model.CopyFrom(traced)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(
        numpy_helper.from_array(value, name) for name, value in CONSTANTS.items()
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def _int8_product(tokens: str, matrix: str, output: str) -> list[NodeProto]:
    nodes: list[NodeProto] = []

    def add(operator: str, *inputs: str, **attributes: int | str) -> str:
        name = f"{output}.{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [name], **attributes))  # type: ignore[arg-type]
        return name

    def largest(values: str, axis: str, keepdims: int) -> str:
        return add(
            "Max", add("ReduceMax", add("Abs", values), axis, keepdims=keepdims), "int8.least"
        )

    column_step = add("Div", largest(matrix, "int8.rows", 0), "int8.weight_range")
    whole_matrix = add("Cast", add("Round", add("Div", matrix, column_step)), to=TensorProto.INT8)
    token_scale = largest(tokens, "int8.last", 1)
    whole_tokens = add("QuantizeLinear", add("Div", tokens, token_scale), "int8.step", "int8.zero")
    product = add(
        "MatMulIntegerToFloat",
        *(whole_tokens, whole_matrix, "int8.step", column_step, "int8.zero"),
        domain="com.microsoft",
    )
    return [*nodes, helper.make_node("Mul", [product, token_scale], [output])]
