"""`delay.py PORT SERVER_PORT MS`: a TCP proxy on loopback that adds MS to each round trip, half in each direction."""

import asyncio
import contextlib
import sys
import time


async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay_s: float) -> None:
    """Each piece is due a fixed time after it came, so a message of several pieces is delayed only once."""
    pieces: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        with contextlib.closing(writer):
            while True:
                due, piece = await pieces.get()
                await asyncio.sleep(due - time.monotonic())
                if not piece:
                    return
                writer.write(piece)

    delivery = asyncio.create_task(deliver())
    with contextlib.suppress(ConnectionError):
        while piece := await reader.read(1 << 16):
            pieces.put_nowait((time.monotonic() + delay_s, piece))
    pieces.put_nowait((0, b""))
    await delivery


async def serve(port: int, server_port: int, round_trip_ms: int) -> None:
    async def connect(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", server_port)
        delay_s = round_trip_ms / 2000
        await asyncio.gather(carry(from_client, to_server, delay_s), carry(from_server, to_client, delay_s))

    await (await asyncio.start_server(connect, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(*map(int, sys.argv[1:])))
