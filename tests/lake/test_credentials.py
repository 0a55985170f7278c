import pytest

from coarsenrank.errors import ConfigError
from coarsenrank.lake.credentials import redact_credentials, reject_credentials

URLS = [
    "s3a://AKIAEXAMPLE:hun/ter2+x@bucket/log",
    "s3a://123id:hunter2@bucket/log",
    "https://hunter2@host/log",
    "abfss://box@account.dfs.core.windows.net/log?sv=2024&sig=hunter2",
    "file://user:hunter2@localhost/log",
]


@pytest.mark.parametrize(
    "text",
    [
        *URLS,
        "sc://host:443/;token=hunter2;use_ssl=true",
        "fs.s3a.secret.key=hunter2",
        "fs.azure.account.key.acme.dfs.core.windows.net=hunter2",
        "{'password': 'a hunter2'}",
        "api_key = 'hunter2'",
    ],
)
def test_credential_is_redacted(text):
    masked = redact_credentials(f"cannot read {text} today")
    assert "ter2" not in masked
    assert masked.endswith(" today")


@pytest.mark.parametrize("path", URLS)
def test_path_with_credential_is_rejected_without_quoting_it(path):
    with pytest.raises(ConfigError, match="contains a credential") as error:
        reject_credentials("source.path", path)
    assert "ter2" not in str(error.value)


@pytest.mark.parametrize(
    "path",
    [
        "abfss://box@account.dfs.core.windows.net/log",
        "hdfs://namenode:8020/home/ann@example.com/log",
        "s3a://bucket/day=2026-03-0?/hour=1",
        "lake/tokens/region=eu",
    ],
)
def test_path_without_credential_is_unchanged(path):
    reject_credentials("source.path", path)
    assert redact_credentials(path) == path
