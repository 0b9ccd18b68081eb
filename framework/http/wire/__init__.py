"""What HTTP/1 and HTTP/2 share on the wire: the messages of their codecs, and the stage that takes them."""
