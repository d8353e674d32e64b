"""Runs under the rig's Python. Each line of input names a method of Dynamo's router and its argument, in JSON."""

import asyncio
import json
import sys

from dynamo._core import SelectionService


async def main():
    service = SelectionService(indexer_threads=1)
    while line := await asyncio.to_thread(sys.stdin.readline):
        method, argument = json.loads(line)
        print(json.dumps(await getattr(service, method)(argument)), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
