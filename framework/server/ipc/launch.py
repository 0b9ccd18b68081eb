"""What the boss and a worker process agree on before they have a link."""

import signal

ORDERS_VARIABLE = "FRAMEWORK_WORKER_ORDERS"
BOSS_SIGNALS = {signal.SIGINT, signal.SIGHUP, signal.SIGTERM}
STACK_SIGNAL = signal.SIGUSR2
