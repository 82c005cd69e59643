"""A requirements or constraints file that is given by its address."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rocmpin.files import TextFile, decode_file
from rocmpin.index.credentials import Credentials
from rocmpin.index.pipconfig import PipConfig
from rocmpin.index.sources import IndexOptions
from rocmpin.index.transport import Fatal, read_body, status_of
from rocmpin.plan.catalog import open_catalog
from rocmpin.plan.config import Config
from rocmpin.progress import Progress

if TYPE_CHECKING:
    import httpx


def fetch_file(address: str, config: Config, pip: PipConfig, credentials: Credentials) -> TextFile:
    """It gets the login of an index on its host. It is never cached, since it may hold logins itself."""
    name = credentials.take_from(address)
    options = IndexOptions(config.settings.index_url, tuple(config.settings.extra_index_url or ()))
    with open_catalog(config, options, pip, credentials, Progress()) as catalog:
        data = catalog.transport.get(name, _body_of, dict)
    return decode_file(name, data)


def _body_of(response: httpx.Response) -> bytes:
    if response.status_code != 200:
        raise Fatal(status_of(response))
    return read_body(response)
