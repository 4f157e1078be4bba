"""What aiokafka's errors mean for Rollbook: which of them may pass, and what to say of the rest."""

import logging

from aiokafka import errors

from rollbook.schemas.errors import Fenced, LogError, NotAllowed

# A newer claim causes these, and so does a transaction or an id that timed out. Claiming again cures all of them.
_LOST_CLAIM = (
    errors.ProducerFenced,
    errors.InvalidProducerEpoch,
    errors.InvalidProducerIdMapping,
    errors.InvalidTxnState,
)
_FORBIDDEN = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
)
# Trying again cures none of these. aiokafka's own `retriable` is false for much that a restarting broker says.
_REFUSED = (
    errors.IncompatibleBrokerVersion,
    errors.InconsistentGroupProtocolError,
    errors.InvalidConfigurationError,
    errors.InvalidGroupIdError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTopicError,
    errors.InvalidTransactionTimeout,
    errors.OffsetMetadataTooLargeError,
    errors.PolicyViolationError,
    errors.UnsupportedCodecError,
    errors.UnsupportedVersionError,
)
# The last three are what a client raises once an error has ended its own tasks.
FAILURES = (errors.KafkaError, OSError, errors.ConsumerStoppedError, errors.IllegalOperation, AssertionError)

# aiokafka logs every retry, and leaves errors on its futures that it has also raised to us.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())
logging.getLogger("asyncio").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], errors.KafkaError))
)


def cause_of(error: BaseException) -> BaseException:
    """A client's own tasks wrap what ended them in a bare KafkaError."""
    return error.__cause__ if type(error) is errors.KafkaError and error.__cause__ else error


def lasting_error(cause: BaseException, action: str, bootstrap: str) -> LogError | None:
    """None if trying again may succeed."""
    failure = f"Kafka at {bootstrap}: cannot {action}"
    if isinstance(cause, _LOST_CLAIM):
        return Fenced(f"cannot {action}: another process has taken this writer's place")
    if isinstance(cause, _FORBIDDEN):
        return NotAllowed(
            f"{failure}: this user is not allowed to ({cause}). `rollbook doctor` says what to grant, and"
            " docs/how-to/cluster.md lists the ACLs"
        )
    if isinstance(cause, errors.InvalidTimestampError):
        return LogError(
            f"{failure}: a record's time is too far from the broker's. Check this machine's clock, or the topic's"
            " message.timestamp.before.max.ms and message.timestamp.after.max.ms"
        )
    return LogError(f"{failure}: {cause}") if isinstance(cause, _REFUSED) else None
