from framework.gateway.registry import HandlerRegistry

Directory = HandlerRegistry
