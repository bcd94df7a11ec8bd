"""What ``help()`` says of the arguments that unrelated rules share."""

COMMON = {
    "decay_rate": "The share of each running mean square that is kept at each step.",
    "momentum": "The share of the velocity that is kept at each step. 0.9 is usual; the default, 0, keeps none. It is "
    "recorded as the channel ``momentum``.",
    "nesterov_momentum": "Use Nesterov's form, which looks one step ahead, as ``nesterov=True`` does in PyTorch.",
}
