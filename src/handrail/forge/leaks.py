"""Refuses to publish a private secret, judging by the bytes that would be pushed."""

from collections.abc import Sequence
from pathlib import Path

from handrail.forge.published import Unpublishable
from handrail.repository.checkouts import Checkout
from handrail.repository.history import History
from handrail.repository.store import Store, Update
from handrail.runs import events
from handrail.secrets.files import is_in_installed_package
from handrail.secrets.named import is_wordy, named_values
from handrail.secrets.redaction import Redactor, is_typed_in
from handrail.secrets.searching import as_text
from handrail.secrets.values import Secret, is_stand_in
from handrail.site.private_secrets import PrivateSecrets
from handrail.site.run_secrets import remembered


def private_secrets(
    repo: Path, store: Store, log: Sequence[events.Event], patch: dict[str, Update]
) -> PrivateSecrets:
    """All that is private in `repo`. `patch` may have been applied there, and staged."""
    typed = [
        action.arguments
        for event in log
        if isinstance(event, events.Replied)
        for action in event.actions
    ]
    blobs = {update.after.blob_id() for update in patch.values() if update.after}

    def is_own(place: str, secret: Secret) -> bool:
        """Whether the model made the value up, and the folder has it from the patch or by luck."""
        if is_stand_in(secret.value):
            return any(secret.value in action for action in typed)
        is_patched = any(f"/{place}".endswith(f"/{name}") for name in patch)
        is_staged = place.rpartition(" ")[2] in blobs
        is_sample = is_in_installed_package(place) and is_wordy(secret.value)
        return (is_patched or is_staged or is_sample) and is_typed_in(typed, secret)

    private = PrivateSecrets(repo, is_own)
    private.finish()
    private.add("your files at the time of the run", remembered(store))
    return private


def refuse_secrets(
    clone: Path, changes: dict[str, Update], private: PrivateSecrets, redactor: Redactor
) -> None:
    """Raise if a changed file or its name has a secret that the clone's HEAD does not have."""
    checkout = Checkout.at(clone)
    assert checkout
    published = History(checkout)
    private.add("your environment", (Secret("", value) for value in redactor.values))
    for path, update in changes.items():
        if not update.after:
            continue
        before = as_text(update.before.data) if update.before else ""
        public = set(named_values(before))
        text = f"{path}\n{as_text(update.after.data)}"
        for secret, place, (start, _) in private.appearances(text, published.held):
            if secret in public:
                continue
            number = text.count("\n", 0, start)
            where = f"line {number} of {path}" if number else "a file's name"
            source = secret.name if secret.name and ":" not in secret.name else "a value"
            raise Unpublishable(
                redactor(
                    f"nothing was pushed, since {where} holds a private secret ({source} from "
                    f"{place})"
                )
            )
