"""gRPC's standard health and reflection services. Like the HTTP routes, they ask for no token."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc

from kvstore_proto import grpc_health_pb2 as health
from kvstore_proto import grpc_reflection_pb2 as reflection
from kvstore_proto import kvstore_pb2 as pb
from kvstore_server.meta.service import Service

_FILES = {module.DESCRIPTOR.name: module.DESCRIPTOR for module in (pb, health, reflection)}
_SERVICES = [service.full_name for file in _FILES.values() for service in file.services_by_name.values()]
_WATCH_EVERY_S = 0.25
_MAX_LASTING_CALLS = 64  # Each takes one of the server's places for as long as its caller likes.
_NOT_FOUND = 5
_Status = health.HealthCheckResponse


def handlers(service: Service) -> list[Any]:
    places = asyncio.Semaphore(_MAX_LASTING_CALLS)

    def lasting(stream: Callable[[Any], AsyncIterator[Any]]) -> Any:
        async def within_limit(request: Any, context: Any) -> None:
            if places.locked():  # With this code, a channel stops watching and takes the service for healthy.
                await context.abort(grpc.StatusCode.UNIMPLEMENTED, f"{_MAX_LASTING_CALLS} such calls are open already")
            async with places:
                async for response in stream(request):
                    await context.write(response)

        return within_limit

    def status_of(request: health.HealthCheckRequest) -> health.HealthCheckResponse:
        """A standby does not serve, so a channel that lists every service and checks their health finds the leader."""
        if request.service not in ("", *_SERVICES):
            return _Status(status=_Status.SERVICE_UNKNOWN)
        return _Status(status=_Status.SERVING if service.leader_now() else _Status.NOT_SERVING)

    async def check(request: health.HealthCheckRequest, context: Any) -> health.HealthCheckResponse:
        if (response := status_of(request)).status == _Status.SERVICE_UNKNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND, "there is no such service")
        return response

    async def watch(request: health.HealthCheckRequest) -> AsyncIterator[health.HealthCheckResponse]:
        told = None
        while True:
            if (response := status_of(request)) != told:
                yield (told := response)
            await asyncio.sleep(_WATCH_EVERY_S)

    coding: Any = health.HealthCheckRequest.FromString, _Status.SerializeToString
    of_health: dict[str, Any] = {
        "Check": grpc.unary_unary_rpc_method_handler(check, *coding),
        "Watch": grpc.unary_stream_rpc_method_handler(lasting(watch), *coding),
    }
    coding = reflection.ServerReflectionRequest.FromString, reflection.ServerReflectionResponse.SerializeToString
    reflect: Any = grpc.stream_stream_rpc_method_handler(lasting(_reflect), *coding)
    of_reflection = {"ServerReflectionInfo": reflect}
    return [
        grpc.method_handlers_generic_handler("grpc.health.v1.Health", of_health),
        grpc.method_handlers_generic_handler("grpc.reflection.v1.ServerReflection", of_reflection),
        grpc.method_handlers_generic_handler("grpc.reflection.v1alpha.ServerReflection", of_reflection),
    ]


async def _reflect(
    requests: AsyncIterator[reflection.ServerReflectionRequest],
) -> AsyncIterator[reflection.ServerReflectionResponse]:
    async for request in requests:
        response = reflection.ServerReflectionResponse(valid_host=request.host, original_request=request)
        if request.HasField("list_services"):
            response.list_services_response.service.extend(reflection.ServiceResponse(name=name) for name in _SERVICES)
        elif file := _FILES.get(request.file_by_filename or _file_of(request.file_containing_symbol)):
            response.file_descriptor_response.file_descriptor_proto.append(file.serialized_pb)
        else:
            response.error_response.error_code, response.error_response.error_message = _NOT_FOUND, "not found"
        yield response


def _file_of(symbol: str) -> str:
    """The pool knows no method by itself, so a name is also tried without its last word."""
    for name in (symbol, symbol.rpartition(".")[0]):
        try:
            return str(pb.DESCRIPTOR.pool.FindFileContainingSymbol(name).name)
        except KeyError:
            continue
    return ""
