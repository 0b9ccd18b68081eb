from framework.channel.link import open_link


def test_last_words_arrive_even_if_a_write_meets_the_close_first(loop, pair):
    ours, theirs = pair
    heard = []

    def talk_past_each_other():
        link = open_link(loop, ours, int, heard.append, lambda: (heard.append("closed"), loop.stop()))
        other = open_link(loop, theirs, int, heard.append, lambda: None)
        for number in range(200):
            other.write(number)
        other.close()
        link.write(-1)
        link.flush()

    loop.call_soon(talk_past_each_other)
    loop.run_forever()
    assert heard == [*range(200), "closed"]
