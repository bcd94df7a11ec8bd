"""What ``help()`` says of the arguments that unrelated extensions share."""

from learnkit.monitoring import metrics

COMMON = {
    "average": metrics.COMMON["average"],
    "min_lr": "The lowest that the learning rate may go.",
}
