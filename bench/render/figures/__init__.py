"""The drawing of declared charts. Nothing else in `bench` imports matplotlib."""
