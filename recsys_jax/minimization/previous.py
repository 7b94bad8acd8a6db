"""What a run takes over from the last one, and what it must not change."""

import dataclasses

from recsys_jax.errors import InputError
from recsys_jax.files import user_path
from recsys_jax.minimization.config import MinimizeConfig
from recsys_jax.minimization.ledger import Ledger
from recsys_jax.readers import kept_folder
from recsys_jax.readers.kept_folder import KeptFolder, Reading
from recsys_jax.readers.layout import OF_ORDER
from recsys_jax.readers.read_options import ReadOptions


def folder_of(config: MinimizeConfig) -> KeptFolder | None:
    if config.previous is None:
        return None
    if not kept_folder.is_one(config.previous):
        raise InputError(
            f"--previous takes the folder that the last `minimize` wrote, and {config.previous} "
            f"has no {kept_folder.RECEIPT} from it."
        )
    return KeptFolder.read(user_path(config.previous))


def completed(config: MinimizeConfig, last: KeptFolder | None) -> tuple[MinimizeConfig, list[str]]:
    """The config with the last run's policy where it names none, and warnings of changes."""
    policy = last.receipt["policy"] if last else {}
    keep_days = config.keep_days or policy.get("keep_days")
    if keep_days is None:
        raise InputError("Say how many days to keep with --keep_days. `retention` finds how many.")
    folds = bool(policy.get("aggregate") if config.aggregate is None else config.aggregate)
    warnings = []
    if policy.get("aggregate") and not folds:
        warnings.append("The last run's aggregate is not carried on, as --noaggregate asks.")
    elif policy.get("aggregate") and policy["min_customers"] != config.min_customers:
        raise InputError(
            f"The last run's aggregate has a threshold of {policy['min_customers']} customers, "
            f"which cannot change. Give --min_customers={policy['min_customers']}."
        )
    if policy.get("forget") and config.forget is None:
        warnings.append(
            "The last run had --forget, and this one has none. No list is kept, so any rows of "
            "those customers in this export are kept or folded. If they must stay forgotten, run "
            "again with --forget."
        )
    if policy.get("keep_days", keep_days) != keep_days:
        warnings.append(f"The last run kept {policy['keep_days']:,} days, not {keep_days:,}.")
    return dataclasses.replace(config, keep_days=keep_days, aggregate=folds), warnings


def lapsed_filters(config: MinimizeConfig, options: ReadOptions, last: KeptFolder) -> list[str]:
    """Neither flag carries on, and a new export may have rows that it would have left out."""
    policy = last.receipt["policy"]
    return [
        f"The last run had --{flag}, and this one has none, so rows that it left out are now kept "
        f"or folded. If they must stay out, run again with --{flag}."
        for flag, given in (("market", config.market), ("keep", options.keep))
        if policy.get(flag) and not given
    ]


def shared_reading(export: Ledger, last: KeptFolder) -> Reading:
    """How to read the rows of both. Only the order's id may be made of other columns now."""
    new, old = export.reading, last.reading
    if export.is_parquet != last.is_parquet:
        raise InputError(
            f"Of {export.tables.label} and the last run's export, only one is Parquet. Export in "
            "the same format as then."
        )
    for role in ("item", "time", "market", "customer"):
        if new.columns.get(role) != old.columns.get(role):
            now, then = (one.columns.get(role, ["none"])[0] for one in (new, old))
            raise InputError(
                f"The {role} column is {now!r}, and was {then!r} in the last run. Export the same "
                f"columns, and give the same --{role}_column."
            )
    if len({new.date_order, old.date_order} - {None}) > 1:
        raise InputError(
            f"The dates are read {new.date_order}, and were read {old.date_order} in the last run. "
            "Export them as then, or as 2024-03-31."
        )
    if new.item_separator != old.item_separator:
        raise InputError(
            f"The last run had --item_separator={old.item_separator!r}. Give the same."
        )
    both = (*old.columns.items(), *new.columns.items())
    of_order = {f"{OF_ORDER}{n[0]}:{n[1]}": n for role, n in both if role.startswith(OF_ORDER)}
    others = {role: name for role, name in new.columns.items() if not role.startswith(OF_ORDER)}
    return dataclasses.replace(
        new,
        columns=others | of_order,
        date_order=new.date_order or old.date_order,
        shuffled=new.shuffled or old.shuffled,
    )
