"""The one loop that plays rounds, and the interfaces of the parts that it joins."""
