"""Elementwise operators as Triton expressions, whose fields are named as in each operator's schema."""

LIBRARY = "cos erf erfc exp expm1 floor lgamma log log1p rsqrt sin sqrt tanh"
SIGMOID = "(1 / (1 + libdevice.exp(-{self})))"
NORMAL_CDF = "(0.5 + 0.5 * libdevice.erf({self} * 0.7071067811865476))"

# Their operands are brought to a common type, where those of all others take the result's.
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
INFIX = {"mul": "*", "div": "/", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "__rshift__": ">>"}
# A formula that does not read one of these arguments holds for this value of it alone.
ASSUMED = {
    **dict.fromkeys(("alpha", "value", "scale", "input_scale"), 1),
    "approximate": "none",
    "rounding_mode": None,
    "is_result": False,
}

# Each passes a NaN on as torch does, since that is how a diverged run is found.
FORMULAS = {
    **{name: f"libdevice.{name}({{self}})" for name in LIBRARY.split()},
    **{name: f"{{self}} {sign} {{other}}" for name, sign in (COMPARISONS | INFIX).items()},
    **dict.fromkeys(("_to_copy", "to"), "{self}"),
    **dict.fromkeys(("sgn", "sign"), "tl.where({self} > 0, 1.0, tl.where({self} < 0, -1.0, 0.0))"),
    "abs": "tl.abs({self})",
    "add": "{self} + {other}",
    "addcmul": "{self} + {tensor1} * {tensor2}",
    "clamp_max": "tl.minimum({self}, {max}, propagate_nan=tl.PropagateNan.ALL)",
    "clamp_min": "tl.maximum({self}, {min}, propagate_nan=tl.PropagateNan.ALL)",
    "elu": "tl.where({self} > 0, {self}, libdevice.expm1({self}))",
    "elu_backward": "{grad_output} * tl.where({self_or_result} <= 0, libdevice.exp({self_or_result}), 1.0)",
    "gelu": "{self} * " + NORMAL_CDF,
    "gelu_backward": "{grad_output} * ("
    + NORMAL_CDF
    + " + {self} * libdevice.exp(-0.5 * {self} * {self}) / 2.5066283)",
    "leaky_relu": "tl.where({self} > 0, {self}, {self} * {negative_slope})",
    "leaky_relu_backward": "tl.where({self} > 0, {grad_output}, {grad_output} * {negative_slope})",
    "lerp": "tl.where({weight} < 0.5, {self} + {weight} * ({end} - {self}), {end} - (1 - {weight}) * ({end} - {self}))",
    "masked_fill": "tl.where({mask}, {value}, {self})",
    "maximum": "tl.maximum({self}, {other}, propagate_nan=tl.PropagateNan.ALL)",
    "minimum": "tl.minimum({self}, {other}, propagate_nan=tl.PropagateNan.ALL)",
    "neg": "-{self}",
    "pow": "libdevice.pow({self}, {exponent})",
    "reciprocal": "1 / {self}",
    "relu": "tl.where({self} < 0, 0.0, {self})",
    "sigmoid": SIGMOID,
    "sigmoid_backward": "{grad_output} * {output} * (1 - {output})",
    "silu": "{self} * " + SIGMOID,
    "silu_backward": "{grad_output} * " + SIGMOID + " * (1 + {self} * (1 - " + SIGMOID + "))",
    "softplus": "tl.where({self} * {beta} > {threshold}, {self}, "
    "libdevice.log1p(libdevice.exp({self} * {beta})) / {beta})",
    "softplus_backward": "tl.where({self} * {beta} > {threshold}, {grad_output}, "
    "{grad_output} / (1 + libdevice.exp(-{self} * {beta})))",
    "rsub": "{other} - {self}",
    "sub": "{self} - {other}",
    "tanh_backward": "{grad_output} * (1 - {output} * {output})",
    "threshold_backward": "tl.where({self} <= {threshold}, 0.0, {grad_output})",
    "where": "tl.where({condition}, {self}, {other})",
}
