"""Finds the forms in a file that CMSIS-NN or ESP-NN get wrong or refuse.

No package has those libraries, so this only reads the file. `docs/micro.md` has the list.
"""

import runtime

TYPES = runtime.schema.TensorType
UP_TO_RANK_4 = {"TRANSPOSE", "PAD", "PADV2", "BATCH_MATMUL", "FULLY_CONNECTED"}
EXTREMES = {"MAXIMUM", "MINIMUM"}


def faulty(path):
    model = runtime.read_model(path)
    found = set()
    for graph in model.subgraphs:
        for op in graph.operators or []:
            name = runtime.BUILTINS[model.operatorCodes[op.opcodeIndex].builtinCode]
            x, y = (
                [graph.tensors[index] for index in ([] if side is None else side) if index >= 0]
                for side in (op.inputs, op.outputs)
            )
            cases = _cases(name, op.builtinOptions, x, y[0]) if x and y else {}
            found |= {f"{name} {case}" for case, is_met in cases.items() if is_met}
    return found


def _shape(tensor):
    return [] if tensor.shape is None else [int(size) for size in tensor.shape]


def _cases(name, options, x, y):
    shape, is_int8 = _shape(y), y.type == TYPES.INT8
    is_integer = y.type in (TYPES.INT8, TYPES.INT16)
    cases = {"above rank 4": name in UP_TO_RANK_4 | EXTREMES and len(shape) > 4}
    if name == "FULLY_CONNECTED" and is_integer:
        cases["per channel"] = len(x[1].quantization.scale) > 1
        cases["not of rank 2"] = is_int8 and len(shape) != 2
    elif name == "TRANSPOSE_CONV" and is_integer:
        cases["with an activation"] = options.fusedActivationFunction
        covered = (_shape(x[2])[1] - 1) * options.strideH + _shape(x[1])[1]
        cases["with rows cropped at the top"] = is_int8 and covered - shape[1] > 1
    elif name.endswith("POOL_2D") and is_integer:
        cases["of a batch"] = shape[0] > 1
    elif name in ("CONV_2D", "DEPTHWISE_CONV_2D") and is_integer:
        cases |= _convolution(
            name == "CONV_2D", options, _shape(x[0]), _shape(x[1]), shape, is_int8
        )
    elif name == "PAD" and is_int8:
        cases["below rank 4"] = len(shape) < 4
    elif name in EXTREMES and is_int8:
        cases["of a vector"] = any(len(_shape(one)) == 1 and _shape(one) != [1] for one in x)
    elif name == "SOFTMAX" and is_int8:
        cases["with a short second axis"] = len(shape) < 2 or shape[1] < shape[-1]
    elif name in ("SUM", "MEAN"):
        cases["over three axes"] = _shape(x[1]) > [2]
    elif name == "CAST":
        cases["with bools"] = TYPES.BOOL in (x[0].type, y.type)
    return cases


def _convolution(is_plain, options, image, kernel, result, is_int8):
    strides = None, options.strideH, options.strideW
    overhangs = [(result[at] - 1) * strides[at] + kernel[at] - image[at] for at in (1, 2)]
    is_dense = is_int8 and options.dilationHFactor == options.dilationWFactor == 1
    is_row = image[1] == kernel[1] == 1 < kernel[2] and options.strideW * image[3] % 4 == 0
    if not is_plain:
        return {"of a batch": is_int8 and image[0] > 1}
    return {
        "with groups": image[3] != kernel[3],
        "with uneven padding": is_dense and any(size > 0 and size % 2 for size in overhangs),
        "strided along one row": is_dense and is_row and options.strideW > 1 and overhangs[1],
    }
