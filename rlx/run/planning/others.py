"""The models that an RL job holds beside its policy: teachers, judges, scorers and a guide."""

import dataclasses
from typing import Any

from jax.sharding import Mesh

from rlx.config.names import ONLINE, JudgeName, ModelName, ScorerName, named
from rlx.jobs.descent import Descent
from rlx.jobs.rl_settings import RLSettings
from rlx.judges.endpoint import is_endpoint
from rlx.models import policy
from rlx.models.layers import Blueprint, LoRA
from rlx.models.pooling import DecoderPooling
from rlx.models.scoring import Weights
from rlx.models.sources import architecture_of
from rlx.run.training import starting_model
from rlx.types import Variables


class OtherModels:
    """As shapes. A reward model is taken to be a decoder, and its head to weigh nothing."""

    def __init__(self, settings: RLSettings, mesh: Mesh) -> None:
        self._settings, self._mesh = settings, mesh
        users = settings.model_users.values()
        self.resident: dict[str, Any] = {}
        self.models: dict[str, Weights] = {}
        self.scorers: dict[str, tuple[DecoderPooling, Variables]] = {}
        names = [name for user in users for name in named(user, ModelName)]
        names += [n for user in users for n in named(user, JudgeName) if not is_endpoint(n)]
        for name in {*names, settings.guide.model or "policy"} - {"policy", "reference"}:
            blueprint = self._blueprint(name, LoRA())
            self.models[name] = Weights(blueprint, policy.abstract_base(blueprint))
            self.resident["other models"] = list(self.models.values())
        names = [name for user in users for name in named(user, ScorerName)]
        for number, name in enumerate(dict.fromkeys(names), start=1):
            self._add_scorer(f"reward model {number}", name)

        batched = settings.batch_functions.items()
        self.left_out = [key for key, member in batched if not named(member, ScorerName)]
        self.left_out += [
            f"config.{key}"
            for key, on in (("decoding", settings.decoding), ("guide", settings.guide.model))
            if on
        ]

    def _add_scorer(self, label: str, name: str) -> None:
        is_online = name.startswith(ONLINE)
        own = self._settings.online.get(name.removeprefix(ONLINE)) if is_online else None
        blueprint = self._blueprint(own.model if own else name, own.lora if own else LoRA(), False)
        self.resident[label] = weights = policy.abstract_base(blueprint)
        if own and not own.frozen:
            trained = policy.abstract_trainable(blueprint)
            weights = weights | trained
            moments = Descent(blueprint.layout, trained, own.optimizer).abstract[1]
            self.resident[label] = (weights, moments, trained)  # The last is for its gradients.
        self.scorers[label] = DecoderPooling(blueprint, self._settings.compute.logit_chunk), weights

    def _blueprint(self, name: str, lora: LoRA, has_logits: bool = True) -> Blueprint:
        settings = self._settings
        architecture = architecture_of(starting_model(settings, name=name))
        if not has_logits:
            architecture = dataclasses.replace(architecture, tied_head=True)
        model = dataclasses.replace(settings.model, lora=lora)
        return policy.make_blueprint(architecture, model, settings.compute, self._mesh)
