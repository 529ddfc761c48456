"""A URL and its `storage_options`, as the arguments of an obstore client."""

import base64
import configparser
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any
from urllib.parse import unquote, urlsplit

from feedline.errors import UsageError

RETRY_SECONDS = 30.0

_STORES = {
    **dict.fromkeys(("s3", "s3a"), "S3Store"),
    "gs": "GCSStore",
    **dict.fromkeys(("az", "abfs", "abfss"), "AzureStore"),
    **dict.fromkeys(("https", "http"), "HTTPStore"),
}
_CLIENT_OPTIONS = (
    *("allow_http", "allow_invalid_certificates", "root_certificate", "default_headers", "user_agent"),
    *("timeout", "connect_timeout", "read_timeout", "proxy_url", "proxy_ca_certificate", "proxy_excludes"),
)
_FSSPEC_NAMES = {"key": "access_key_id", "secret": "secret_access_key"}
_ENDPOINT_VARIABLES = {
    "S3Store": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
    "AzureStore": ("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"),
    "GCSStore": ("GOOGLE_BASE_URL",),
}
_SECRET = re.compile(r"key|secret|token|password|sas|auth|cookie|proxy_url", re.IGNORECASE)


@dataclass(repr=False)
class Address:
    store: str
    """The name of obstore's class."""
    root: str
    """The URL of the bucket or host. That of a host may have a token in its query."""
    shown: str
    """The root without credentials."""
    prefix: str
    config: dict[str, Any] = field(default_factory=dict)
    client_options: dict[str, Any] = field(default_factory=dict)
    credential_provider: Any = None
    retry_seconds: float = RETRY_SECONDS

    def redact(self, text: str) -> str:
        settings = {**os.environ, **self.config, **self.client_options}
        settings |= self.client_options.get("default_headers", {})
        secrets = [str(value).strip() for name, value in settings.items() if _SECRET.search(name)]
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "***") if len(secret) > 5 else text
        return re.sub(r"(?<=://)[^/\s]*@|\?\S*", "", text)


def parse_address(url: str, options: Mapping[str, Any] | None) -> Address:
    scheme, _, rest = url.partition("://")
    if (store := _STORES.get(scheme := scheme.lower())) is None:
        raise UsageError(f"{scheme}:// is not supported; the schemes are s3, gs, az, abfs and https")
    if not isinstance(options, Mapping | None):
        raise UsageError(f"storage_options must be a dict, not {type(options).__name__}")
    given = {name.lower(): value for name, value in (options or {}).items() if value is not None}
    given |= given.pop("client_kwargs", {})
    client = {**given.pop("client_options", {})}
    client |= {name: given.pop(name) for name in _CLIENT_OPTIONS if name in given}
    for name, value in client.items():
        if name.endswith("timeout") and isinstance(value, int | float):  # obstore wants a unit.
            client[name] = timedelta(seconds=value)
    address = _host(scheme, url, client) if store == "HTTPStore" else _bucket(store, scheme, rest)
    if any(part in ("", ".", "..") for part in address.prefix.split("/") if address.prefix):
        raise UsageError(f"{address.shown}/{address.prefix} has an empty, '.' or '..' part")
    address.client_options, address.credential_provider = client, given.pop("credential_provider", None)
    address.retry_seconds = given.pop("retry_seconds", RETRY_SECONDS)
    if not isinstance(address.retry_seconds, int | float):
        raise UsageError("the storage option retry_seconds must be a number")
    if store == "HTTPStore":  # Options for buckets may have come along, in a list of mixed URLs.
        return address
    address.config = _s3_config(given, address) if store == "S3Store" else given
    if "anon" in address.config:
        address.config["skip_signature"] = address.config.pop("anon")
    endpoints = [
        value for name, value in address.config.items() if re.search("(?<!_)endpoint|base_url", name)
    ]
    for endpoint in endpoints or filter(None, map(os.environ.get, _ENDPOINT_VARIABLES[store])):
        if not re.match(r"https?://\S+$", str(endpoint)):
            raise UsageError(
                f"the endpoint for {address.shown} must be a URL that begins with https:// or http://"
            )
        if endpoint.startswith("http://"):  # Whoever names such an endpoint has chosen to do without TLS.
            client.setdefault("allow_http", True)
    return address


def _bucket(store: str, scheme: str, rest: str) -> Address:
    name, _, prefix = rest.partition("/")
    if not re.fullmatch(r"[\w.-]+(@[\w.-]+)?" if scheme.startswith("abfs") else r"[\w.-]+", name):
        raise UsageError(f"expected {scheme}://BUCKET/PATH, with any credentials in storage_options")
    if re.search(r"[?&](sig|x-amz-signature|x-goog-signature)=", prefix, re.IGNORECASE):
        raise UsageError(f"give the token for {scheme}://{name} in storage_options, not in the URL")
    return Address(store, f"{scheme}://{name}", f"{scheme}://{name}", prefix.rstrip("/"))


def _host(scheme: str, url: str, client: dict[str, Any]) -> Address:
    try:
        parts = urlsplit(url)
        valid = bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(f"expected {scheme}://HOST/PATH")
    login, _, host = parts.netloc.rpartition("@")
    if login:
        basic = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
        client["default_headers"] = {"Authorization": basic, **client.get("default_headers", {})}
    client.setdefault("allow_http", scheme == "http")
    shown = f"{scheme}://{host}"
    root = f"{shown}/?{parts.query}" if parts.query else shown
    return Address("HTTPStore", root, shown, unquote(parts.path).strip("/"))


def _s3_config(given: dict[str, Any], address: Address) -> dict[str, Any]:
    names = {**_FSSPEC_NAMES, "endpoint_url": "endpoint", "region_name": "region", "token": "session_token"}
    config = {names.get(short := name.removeprefix("aws_"), short): value for name, value in given.items()}
    profile = config.pop("profile", None)
    decided = config.keys() & {"access_key_id", "skip_signature", "anon"} or address.credential_provider
    if not decided and (profile or "AWS_ACCESS_KEY_ID" not in os.environ):
        config = _aws_profile(profile or os.environ.get("AWS_PROFILE")) | config
    # A line end, as left by reading a key from a file, would make the client panic.
    for name in ("access_key_id", "secret_access_key", "session_token"):
        value = config.get(name, os.environ.get(f"AWS_{name.upper()}", ""))
        if not (isinstance(value, str) and value.isascii() and value.isprintable()):
            raise UsageError(f"the {name} for {address.shown} must be one line of plain text")
    return config


def _aws_profile(name: str | None) -> dict[str, str]:
    """obstore reads the environment and the machine's role, but not the files of `aws configure`."""
    found: dict[str, str] = {}
    for variable, file in (("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")):
        parser, path = configparser.RawConfigParser(strict=False), os.environ.get(variable, f"~/.aws/{file}")
        try:
            readable = parser.read(os.path.expanduser(path), "utf-8") is not None
        except configparser.Error, UnicodeError:  # Its message would quote the line.
            readable = False
        if not readable:
            raise UsageError(f"{path} is not a valid file of AWS profiles")
        for section in filter(parser.has_section, (f"profile {name or 'default'}", name or "default")):
            found |= parser[section]
    if name and "aws_access_key_id" not in found:
        raise UsageError(
            f"the AWS profile {name!r} has no keys; for single sign-on or a role, give the storage option "
            "credential_provider=obstore.auth.boto3.Boto3CredentialProvider()"
        )
    if "AWS_REGION" in os.environ or "AWS_DEFAULT_REGION" in os.environ:
        found.pop("region", None)
    if not any(map(os.environ.get, _ENDPOINT_VARIABLES["S3Store"])) and "endpoint_url" in found:
        found["endpoint"] = found["endpoint_url"]
    known = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token", "region", "endpoint")
    return {key.removeprefix("aws_"): found[key] for key in known if key in found}
