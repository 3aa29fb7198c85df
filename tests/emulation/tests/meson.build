# That the emulation catches the faults which it is there to catch.
