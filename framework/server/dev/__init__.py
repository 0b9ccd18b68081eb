"""`framework dev`: reloading on save, and errors shown in the browser. Nothing else imports this."""
