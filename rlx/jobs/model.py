"""The model that a job starts from."""

import dataclasses
import functools

from rlx import hosts
from rlx.data.batches import PromptSettings
from rlx.data.chat import open_chat
from rlx.errors import InputError
from rlx.jobs.base import CommonSettings
from rlx.meter import Meter
from rlx.models import flops, policy
from rlx.models.huggingface import SCORE_HEAD
from rlx.models.names import LM_HEAD
from rlx.models.sources import Trained, open_model
from rlx.sharding import make_mesh
from rlx.types import Variables


class Model:
    """Its files, tokenizer and blueprint, checked against each other. Weights load on demand.

    `spare` names the heads that its files may hold, and that are not loaded.
    """

    def __init__(
        self,
        settings: CommonSettings,
        prompts: PromptSettings,
        longest: int,
        trains: bool = True,
        spare: tuple[str, ...] = (),
    ) -> None:
        self.prompts = prompts
        with hosts.failing_together():
            self.pretrained = pretrained = open_model(settings.model.name)
            if SCORE_HEAD not in spare and pretrained.is_reward_model:
                raise InputError(
                    f"{pretrained.name} is a reward model, and cannot be a policy. Apply it with "
                    "`rlx score`, or as learned.reward_model."
                )
            if longest > (limit := pretrained.architecture.max_positions):
                raise InputError(
                    f"The config's max_tokens add up to {longest}, over the model's {limit} "
                    "positions."
                )
            # Merged in bfloat16, the small changes of a run's adapters would be rounded away.
            self._adapted, lora = None, settings.model.lora
            if isinstance(pretrained, Trained) and pretrained.lora.rank and not trains:
                self._adapted, lora = pretrained, pretrained.lora
            model = dataclasses.replace(settings.model, lora=lora)
            architecture = pretrained.architecture
            if LM_HEAD in spare:  # A tied head has no weights of its own.
                architecture = dataclasses.replace(architecture, tied_head=True)
            blueprint = policy.make_blueprint(
                architecture, model, settings.compute, make_mesh(settings.mesh)
            )
            imager = pretrained.imager(prompts.images)
            self.blueprint = dataclasses.replace(blueprint, imager=imager)
            pretrained.check(policy.abstract_base(self.blueprint)["params"], spare)
            self.chat = open_chat(
                pretrained.folder,
                pretrained.eos_ids,
                prompts.chat_template,
                prompts.template_options,
                imager,
                prompts.images.unseen == "drop",
            )
        self.vocab, self.sees = self.blueprint.architecture.vocab, bool(self.chat.imager)
        self.meter = Meter(functools.partial(flops.peak, self.blueprint))

    @functools.cached_property
    def base(self) -> Variables:
        """The starting weights, for use as they are: as the reference, or under adapters."""
        if self._adapted:
            adapters = self._adapted.adapters(self.blueprint.layout.mesh)
            return policy.load_base(self.blueprint, self._adapted.base) | {"lora": adapters}
        return policy.load_base(self.blueprint, self.pretrained)

    @property
    def frozen(self) -> Variables:
        """The part of the policy that is not trained."""
        return self.base if self.blueprint.lora.rank else {}
