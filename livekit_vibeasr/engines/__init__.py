"""Speech models behind one interface, `base.Engine`."""
