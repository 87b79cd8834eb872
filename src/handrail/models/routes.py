"""Where requests go: the SDK's client for a provider, a compatible server or a cloud.

On a cloud, Claude goes through Anthropic's SDK, and any other model through OpenAI's.
"""

import gc
import importlib
import json
import os
import re
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from handrail import extras
from handrail.errors import InputError
from handrail.models import traits
from handrail.secrets.credentials import NO_CREDENTIALS, Credentials

Options = dict[str, Any]

Provider = Literal["anthropic", "openai"]

# What compatible servers speak, and the last version that takes a temperature.
_OLD_VERSION = "2023-06-01"


class Cloud(ABC):
    name: ClassVar[str]
    sign_in_advice: ClassVar[str]
    listed_at: ClassVar[str]  # an address by which the price table knows it
    old_version: ClassVar[str | None] = None  # of Messages, where the request's body names it

    def key_variable(self, is_claude: bool) -> str | None:
        """The variable from which the cloud's SDK takes a key, in place of a sign-in."""
        return None

    def usual_url(self, model: str) -> str | None:
        """Where the model is served, if the SDK would look elsewhere."""
        return None

    def needs_old_version(self, model: str) -> bool:
        return False

    @abstractmethod
    def check(self, is_claude: bool, url: str | None, key: str | None) -> None:
        """Raise InputError for what is missing, before any SDK is loaded."""

    @abstractmethod
    def anthropic(self, sdk: Any, url: str | None, key: str | None, options: Options) -> Any: ...

    @abstractmethod
    def openai(self, sdk: Any, url: str | None, key: str | None, options: Options) -> Any: ...


class Bedrock(Cloud):
    name = "bedrock"
    sign_in_advice = "Sign in to AWS, as with `aws sso login`, or set AWS_BEARER_TOKEN_BEDROCK."
    listed_at = "https://bedrock-runtime.us-east-1.amazonaws.com"
    old_version = "bedrock-2023-05-31"

    def key_variable(self, is_claude: bool) -> str:
        return "AWS_BEARER_TOKEN_BEDROCK"

    def check(self, is_claude: bool, url: str | None, key: str | None) -> None:
        extras.require("boto3", self.name, "Bedrock")

    def usual_url(self, model: str) -> str | None:
        """The SDK knows only /openai/v1, and open models are at /v1."""
        if traits.family(model) != "other" or _variable("AWS_BEDROCK_BASE_URL"):
            return None
        region = _variable("AWS_REGION") or importlib.import_module("boto3").Session().region_name
        if not re.fullmatch(r"[a-z0-9-]+", region or ""):
            raise InputError("Bedrock needs a region in AWS_REGION")
        return f"https://bedrock-mantle.{region}.api.aws/v1"

    def needs_old_version(self, model: str) -> bool:
        return traits.is_early_claude(model)

    def anthropic(self, sdk: Any, url: str | None, key: str | None, options: Options) -> Any:
        return sdk.AnthropicBedrock(api_key=key, base_url=url, **options)

    def openai(self, sdk: Any, url: str | None, key: str | None, options: Options) -> Any:
        from openai.providers import bedrock

        # To this function, None means that the environment is not to be read.
        provider = bedrock(base_url=url or sdk.NOT_GIVEN, api_key=key or sdk.NOT_GIVEN)
        return sdk.OpenAI(provider=provider, **options)


class Vertex(Cloud):
    name = "vertex"
    sign_in_advice = "Sign in with `gcloud auth application-default login`."
    listed_at = "https://aiplatform.googleapis.com"
    old_version = "vertex-2023-10-16"

    def check(self, is_claude: bool, url: str | None, key: str | None) -> None:
        if not key:
            extras.require("google.auth", self.name, "Signing in to Vertex")
        self._place()

    def anthropic(self, sdk: Any, url: str | None, key: str | None, options: Options) -> Any:
        project, region = self._place()
        return sdk.AnthropicVertex(
            project_id=project, region=region, access_token=key, base_url=url, **options
        )

    def openai(self, sdk: Any, url: str | None, key: str | None, options: Options) -> Any:
        from openai.providers import vertex

        project, region = self._place()
        prefix = "" if region == "global" else f"{region}-"
        root = url or f"https://{prefix}aiplatform.googleapis.com/v1"
        provider = vertex(
            base_url=f"{root}/projects/{project}/locations/{region}/endpoints/openapi",
            token_provider=(lambda: key) if key else None,
        )
        return sdk.OpenAI(provider=provider, **options)

    def _place(self) -> tuple[str, str]:
        project = _variable("ANTHROPIC_VERTEX_PROJECT_ID") or _variable("GOOGLE_CLOUD_PROJECT")
        region = _variable("CLOUD_ML_REGION") or _variable("GOOGLE_CLOUD_LOCATION")
        if not re.fullmatch(r"[\w.:-]+", project) or not re.fullmatch(r"[a-z0-9-]+", region):
            raise InputError(
                "Vertex needs a project's id in GOOGLE_CLOUD_PROJECT, and a region or `global` in "
                "GOOGLE_CLOUD_LOCATION"
            )
        return project, region


class Azure(Cloud):
    name = "azure"
    sign_in_advice = "Sign in with `az login`, or name a key's variable with --api-key-env."
    listed_at = "https://resource.openai.azure.com"

    def key_variable(self, is_claude: bool) -> str:
        return "ANTHROPIC_FOUNDRY_API_KEY" if is_claude else "AZURE_OPENAI_API_KEY"

    def check(self, is_claude: bool, url: str | None, key: str | None) -> None:
        places = ["AZURE_OPENAI_ENDPOINT"]
        if is_claude:
            places = ["ANTHROPIC_FOUNDRY_RESOURCE", "ANTHROPIC_FOUNDRY_BASE_URL"]
        if not url and not any(map(_variable, places)):
            raise InputError(f"Azure needs {' or '.join(places)} to be set")
        if not key:
            purpose = f"Without {self.key_variable(is_claude)}, signing in to Azure"
            extras.require("azure.identity", self.name, purpose)

    def anthropic(self, sdk: Any, url: str | None, key: str | None, options: Options) -> Any:
        tokens = None if key else self._tokens("https://ai.azure.com/.default")
        return sdk.AnthropicFoundry(
            base_url=url, api_key=key, azure_ad_token_provider=tokens, **options
        )

    def openai(self, sdk: Any, url: str | None, key: str | None, options: Options) -> Any:
        """Azure's v1 API is made for the plain client, and needs no dated version."""
        resource = re.sub(r"(/openai(/v1)?)?/*$", "", url or _variable("AZURE_OPENAI_ENDPOINT"))
        credential = key or self._tokens("https://cognitiveservices.azure.com/.default")
        return sdk.OpenAI(base_url=f"{resource}/openai/v1", api_key=credential, **options)

    def _tokens(self, scope: str) -> Any:
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider

        return get_bearer_token_provider(DefaultAzureCredential(), scope)


CLOUDS: dict[str, Cloud] = {cloud.name: cloud for cloud in (Bedrock(), Vertex(), Azure())}


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


@dataclass(frozen=True)
class Route:
    """Where requests go, and as whom."""

    provider: Provider  # whose SDK carries them
    base_url: str | None
    key: str | None = field(repr=False)
    key_env: str | None
    cloud: Cloud | None = None
    speaks_old_version: bool = False
    given: Credentials = NO_CREDENTIALS

    @property
    def advice_on_401(self) -> str:
        if self.given.api_key:
            return "The api_key was refused."
        if self.key_env:
            return f"The key in {self.key_env} was refused."
        if self.cloud:
            return self.cloud.sign_in_advice
        return "Name the variable that holds a key with --api-key-env."

    @property
    def has_other_key_header(self) -> bool:
        """Servers that speak Messages read one of two headers, and some refuse to get both."""
        return bool(self.provider == "anthropic" and self.base_url and self.key and not self.cloud)

    def load_sdk(self) -> Any:
        """An SDK makes thousands of classes and no garbage, so collecting only slows it down."""
        if self.provider in sys.modules or not gc.isenabled():
            return importlib.import_module(self.provider)
        gc.disable()
        try:
            return importlib.import_module(self.provider)
        finally:
            if not gc.get_freeze_count():  # move them to the oldest generation, unexamined
                gc.freeze()
                gc.unfreeze()
            gc.enable()

    def client(self, sdk: Any, **options: Any) -> Any:
        if self.cloud:
            build = self.cloud.anthropic if self.provider == "anthropic" else self.cloud.openai
            return build(sdk, self.base_url, self.key, options)
        make = sdk.Anthropic if self.provider == "anthropic" else sdk.OpenAI
        # Without a key, the SDK reads the environment.
        return make(api_key=self.key or "unused", base_url=self.base_url, **options)

    def headers(self, sdk: Any, client: Any) -> dict[str, Any]:
        headers: dict[str, Any] = {}
        if self.base_url or (self.cloud and self.provider == "openai"):
            # Leave out the organisation and custom headers that the SDK took from the environment.
            headers = {name.lower(): sdk.omit for name in client.default_headers}
            headers["accept"] = headers["content-type"] = "application/json"
            headers["user-agent"] = client.user_agent
        if self.cloud:
            for name in ("authorization", "anthropic-version"):  # the cloud's client sets them
                headers.pop(name, None)
        elif self.base_url:
            headers["authorization"] = f"Bearer {self.key}" if self.key else sdk.omit
        is_compatible = self.base_url and not self.cloud
        workspace = _variable("ANTHROPIC_WORKSPACE_ID")
        if workspace and self.key_env == "ANTHROPIC_API_KEY" and not self.cloud:
            headers["anthropic-workspace-id"] = workspace
        if self.provider == "anthropic" and (is_compatible or self.speaks_old_version):
            headers["anthropic-version"] = _OLD_VERSION
        return headers | {name.lower(): value.strip() for name, value in self.given.headers.items()}

    def content(self, body: bytes) -> dict[str, Any]:
        """The request, as arguments for the client's `post`."""
        version = self.cloud and self.provider == "anthropic" and self.cloud.old_version
        if not version:
            return {"content": body}
        # These clients move the model into the URL, and put the API's version in the body.
        fields = json.loads(body)
        return {
            "body": fields | {"anthropic_version": version} if self.speaks_old_version else fields
        }
