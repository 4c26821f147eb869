import gc
import sys


def main() -> None:
    gc.set_threshold(50_000)  # by default, the collector takes a quarter of the start
    from toolcrib import cli

    cli.main()


if __name__ == "__main__":
    if not sys.flags.safe_path:
        del sys.path[0]  # the current folder, where an agent may be allowed to write
    main()
