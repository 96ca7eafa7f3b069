"""`ChatEndpoint`: a client for an OpenAI-compatible chat API at a user-supplied URL."""

import json
import os
import re
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from topicmix.errors import InputError, check_number

if TYPE_CHECKING:
    from requests import PreparedRequest

# Specific to topicmix, so that a key for another service is never sent by default.
API_KEY_VARIABLE = "TOPICMIX_API_KEY"
DEFAULT_TIMEOUT_SECONDS = 60.0  # A local server may have to load its model first.

_COMPLETIONS_PATH = "/chat/completions"
_MAX_TIMEOUT_SECONDS = 86_400  # a day
_MAX_RESPONSE_BYTES = 2**20


@dataclass(frozen=True)
class ChatEndpoint:
    """Ask a language model at an OpenAI-compatible address. Call it with a prompt.

    Parameters
    ----------
    url : str
        The address, such as "http://localhost:11434/v1". A redirect from it is not followed.
    model : str
        The name that the server knows the language model by.
    key_variable : str
        The environment variable that holds the key, if the server needs one. It is read for each
        request, and is kept nowhere.
    timeout : float
        How many seconds to wait for the server.

    Examples
    --------
    >>> print(ChatEndpoint("http://localhost:11434/v1", "llama3.2"))
    llama3.2 at http://localhost:11434
    """

    url: str
    model: str
    key_variable: str = API_KEY_VARIABLE
    timeout: float = DEFAULT_TIMEOUT_SECONDS

    def __post_init__(self) -> None:
        if not re.fullmatch(r"https?://[^\s/?#@\[\]]+(?:[/?]\S*)?", _replace_ipv6_host(self.url)):
            raise InputError(
                "The language model's url must begin with http:// or https:// and a host, "
                f"without a password. A key goes in the environment variable {API_KEY_VARIABLE}."
            )
        check_number("timeout", self.timeout, 0.001, _MAX_TIMEOUT_SECONDS)

    def __str__(self) -> str:
        url_parts = urlsplit(self.url)  # The path and query may contain a secret.
        return f"{self.model} at {url_parts.scheme}://{url_parts.netloc}"

    def __call__(self, prompt: str) -> str:
        """Send one prompt, and return the answer. Any failure raises `InputError`."""
        import requests

        url_parts = urlsplit(self.url)
        path = url_parts.path.rstrip("/").removesuffix(_COMPLETIONS_PATH) + _COMPLETIONS_PATH
        try:
            with requests.post(
                url_parts._replace(path=path).geturl(),
                json={"model": self.model, "messages": [{"role": "user", "content": prompt}]},
                auth=self._add_authorization,
                timeout=self.timeout,
                allow_redirects=False,
                stream=True,
            ) as response:
                self._check_status(response.status_code)
                body = bytearray()
                for chunk in response.iter_content(_MAX_RESPONSE_BYTES):
                    body += chunk
                    if len(body) > _MAX_RESPONSE_BYTES:
                        raise InputError(f"{self} sent over {_MAX_RESPONSE_BYTES:,} bytes.")
        except requests.Timeout:
            raise InputError(f"{self} did not answer within {self.timeout:g} seconds.") from None
        except requests.RequestException as error:
            raise InputError(f"{self} could not be reached ({type(error).__name__}).") from None
        try:
            return json.loads(body)["choices"][0]["message"]["content"]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise InputError(f"{self} did not answer in OpenAI's chat API format.") from None

    def _add_authorization(self, request: "PreparedRequest") -> "PreparedRequest":
        key = os.environ.get(self.key_variable, "").strip()
        if not re.fullmatch("[!-~]*", key):  # The error from `requests` would quote the key.
            raise InputError(f"The key in {self.key_variable} has a space or invalid character.")
        if key:
            request.headers["Authorization"] = f"Bearer {key}"
        return request

    def _check_status(self, status: int) -> None:
        """Raise unless `status` is 200. The body is not quoted, since it may echo the API key."""
        if status == HTTPStatus.OK:
            return
        hint = ""
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            hint = f" Check the key in the environment variable {self.key_variable}."
        elif status in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
            hint = " Check the model's name, and the URL, which usually ends in /v1."
        elif HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
            hint = " That is a redirect, which is not followed. Use the final URL."
        raise InputError(f"{self} answered with status {status}.{hint}")


def _replace_ipv6_host(url: str) -> str:
    """Replace a host such as "[::1]", the only valid use of brackets, with a placeholder."""
    return re.sub(r"(?<=://)\[[0-9a-fA-F:]+\]", "host", str(url), count=1)
