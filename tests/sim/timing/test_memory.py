from im2cube.sim.timing.memory import Bandwidth


def test_a_channel_fills_the_gaps_that_later_requests_left():
    channel = Bandwidth(rate=2)
    assert channel.serve(100, 40) == 120
    assert channel.serve(110, 20) == 130  # behind the first
    assert channel.serve(0, 20) == 10  # before both
    assert channel.serve(90, 60) == 150  # 10 cycles before them, and 20 after
    assert channel.serve(0, 180) == 160
