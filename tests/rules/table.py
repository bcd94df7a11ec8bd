"""Every step rule, set so that it learns with an algorithm's rate of 0.1."""

from learnkit import compat, rules

RULES = {
    "Scale": rules.Scale,
    "BasicMomentum": lambda: rules.BasicMomentum(momentum=0.5),
    "Momentum": lambda: rules.Momentum(momentum=0.5),
    "Nesterov": lambda: rules.Momentum(momentum=0.5, nesterov_momentum=True),
    "AdaDelta": lambda: rules.AdaDelta(epsilon=0.01),
    "AdaGrad": rules.AdaGrad,
    "BasicRMSProp": rules.BasicRMSProp,
    "RMSProp": rules.RMSProp,
    "Adam": rules.Adam,
    "AdamW": rules.AdamW,
    "Muon": lambda: rules.Restrict(step_rule=rules.Muon(learning_rate=0.02), variables="ndim == 2"),
    "StepClipping": lambda: rules.StepClipping(threshold=0.5),
    "VariableClipping": lambda: rules.VariableClipping(threshold=1.5, axis=0),
    "RemoveNotFinite": rules.RemoveNotFinite,
    "Restrict": lambda: rules.Restrict(step_rule=rules.Adam(), variables=["*.W"]),
    "CompositeRule": lambda: rules.CompositeRule([rules.StepClipping(threshold=1.0), rules.Momentum(momentum=0.5)]),
    "BurnIn": lambda: rules.BurnIn(num_steps=5),
    "AdaptiveClipping": lambda: rules.AdaptiveClipping(stdevs=0.5, burnin_period=2),
    "TorchOptimizer": lambda: rules.TorchOptimizer(optimizer="NAdam"),
    "Pylearn2 AdaDelta": compat.AdaDelta,
    "Pylearn2 AdaGrad": compat.AdaGrad,
    "Pylearn2 RMSProp": compat.RMSProp,
}
