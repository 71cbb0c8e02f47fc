"""`rlx export`: from a run folder to a folder that transformers or PEFT loads."""

import dataclasses
import itertools
import logging
import os
import tempfile
import textwrap
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import safetensors

from rlx.checkpoints import Step, read_flat
from rlx.config import reference
from rlx.data.chat import Chat, open_chat
from rlx.errors import InputError, RunError
from rlx.models import export as writers
from rlx.models import heads, policy
from rlx.models.encoder_sources import is_encoder
from rlx.models.huggingface import SCORE_HEAD, Pretrained
from rlx.models.sources import Trained, as_run, at_step, open_run
from rlx.run import runtime
from rlx.run.sweeps.folder import TRIALS, SweepFolder
from rlx.sharding import MeshSettings, make_mesh

logger = logging.getLogger("rlx")


def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    step: Step = "latest",
    adapter: bool = False,
    dtype: Literal["float32", "bfloat16"] = "float32",
) -> Path:
    """Writes a run's model as a folder that transformers loads, and returns that folder.

    Args:
        run: A run folder. It may end in `@best` or `@STEP`.
        out: A local folder that is new or empty.
        step: Which checkpoint: a number, "best" or "latest".
        adapter: Writes the LoRA weights for PEFT, in place of a whole model with them merged in.
        dtype: That of the written weights.
    """
    runtime.show_progress()
    if dtype not in ("float32", "bfloat16"):
        raise InputError(f"An export is in float32 or bfloat16, not {dtype!r}.")
    if "://" in os.fspath(out):
        raise InputError(f"{out} is not a local folder. Export to one, and copy it from there.")
    target = Path(out).expanduser().resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{out} already exists and is not an empty folder.")
    _refuse_a_sweep(SweepFolder(run))
    name = at_step(os.fspath(run), step)
    if as_run(name) and is_encoder(name):
        raise InputError(f"{run} trained an encoder. Only decoders can be exported.")
    trained = open_run(name)
    config = trained.run.read_config()
    base, lora, classifier = trained.base, trained.lora, _is_classifier(trained)
    if adapter and classifier:
        raise InputError(f"{run} is a reward model, which is exported whole. Omit --adapter.")
    if adapter and not lora.rank:
        raise InputError(f"{run} trained all its weights, so it has no adapter to export.")
    if adapter and type(base) is not Pretrained:
        raise InputError(f"{run} adapted {base.name}, which PEFT cannot load. Omit --adapter.")
    mesh = make_mesh(MeshSettings(), jax.local_devices(backend="cpu")[:1])
    model, compute = policy.ModelSettings(dtype="float32"), policy.ComputeSettings()
    shape = (
        dataclasses.replace(base.architecture, tied_head=True) if classifier else base.architecture
    )
    abstract = policy.abstract_base(policy.make_blueprint(shape, model, compute, mesh))
    weights = trained.adapters(mesh) if adapter else trained.load(abstract["params"])
    stored = read_flat(trained.run, trained.manifest, "params.head", mesh) if classifier else {}
    head = [(SCORE_HEAD, np.asarray(stored["score.kernel"]).T)] if classifier else []
    if steps := classifier and config["backbone"]["steps"]:
        # Two classes, as TRL's have: the logit of "wrong" is always 0.
        head = [(SCORE_HEAD, np.pad(head[0][1], [(1, 0), (0, 0)])), ("score.bias", np.zeros(2))]

    def write(folder: Path, kind: Any) -> None:
        if adapter:
            writers.write_adapter(folder, base, weights, lora, kind)
        else:
            tensors = itertools.chain(writers.named_tensors(weights, base.architecture), head)
            chat = _chat(trained) if classifier else None
            writers.write_model(folder, base, tensors, kind, chat, steps)
        if options := config.get("prompts", {}).get("images", {}).get("processor"):
            writers.write_processor(folder, options)

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Written beside the target and then renamed, so that half an export never looks whole.
        with tempfile.TemporaryDirectory(prefix=".rlx-export-", dir=target.parent) as scratch:
            (folder := Path(scratch, "model")).mkdir()
            write(folder, jnp.dtype(dtype))
            folder.rename(target)
    except (OSError, safetensors.SafetensorError) as error:
        raise RunError(f"{out} cannot be written: {error}") from error
    return target


def _chat(trained: Trained) -> Chat:
    base, own = trained.base, trained.run.read_config()["prompts"]
    return open_chat(base.folder, base.eos_ids, own["chat_template"], own["template_options"])


def _is_classifier(trained: Trained) -> bool:
    """Refuses a reward model that transformers has no class for."""
    config = trained.run.read_config()
    head = config.get("head", {}).get("fn")
    if head in (None, reference(heads.log_ratio), reference(heads.mean_logprob)):
        return False
    if head != reference(heads.scalar) or config["backbone"]["layers"]:
        raise InputError(
            f"{trained.name} cannot be exported: transformers knows only heads.scalar on a "
            "decoder's last layer. As a reward, name the run folder itself."
        )
    if trained.architecture.vision:
        raise InputError(
            f"{trained.name} cannot be exported: transformers has no classifier that reads images "
            "for this family. As a reward, name the run folder itself."
        )
    if config["backbone"].get("critique", {}).get("request"):
        raise InputError(
            f"{trained.name} cannot be exported: a classifier could not write its critiques. As a "
            "reward, name the run folder itself."
        )
    if template := config["backbone"]["template"]:
        logger.warning("Give the exported model its prompts in the form %r.", template)
    if config["backbone"]["steps"]:
        logger.warning(
            "Tokenise the prompt, each step and %r after it apart, and read its last token.",
            config["backbone"]["separator"],
        )
    elif not config["prompts"]["chat_template"]:
        logger.warning("Give the exported model plain text and an EOS, without its chat template.")
    elif options := config["prompts"]["template_options"]:
        logger.warning("Apply the exported model's chat template with %s.", options)
    return True


def _refuse_a_sweep(folder: SweepFolder) -> None:
    if folder.exists():
        names = ", ".join(trial.name for trial in folder.read_manifest().trials)
        raise InputError(
            f"{folder.path} is a sweep. Export one of its runs, which are in "
            f"{folder.path / TRIALS}: {textwrap.shorten(names, 600, placeholder=' ...')}"
        )
