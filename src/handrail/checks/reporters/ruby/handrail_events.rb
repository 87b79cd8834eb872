# Writes test events for Handrail. It loads no library, not even json: that could hide a missing
# `require`, or clash with the version that Bundler wants.
module HandrailEvents
  ROOT = File.join(ENV["HANDRAIL_ROOT"], "")
  FOLDER = Dir.pwd
  REPORT = File.open(File.join(ENV["HANDRAIL_RESULTS"], "ruby"), "ab")
  REPORT.sync = true
  CLOCK = Process.method(:clock_gettime)
  TEST_FILE = %r{(\A|/)(tests?|spec)/(.*/)?((test|spec|tc)_(?!helper)[^/]*|[^/]*_(test|spec))\.rb\z}
  ESCAPES = { "\"" => "\\\"", "\\" => "\\\\", "\n" => "\\n", "\r" => "\\r", "\t" => "\\t",
              "\b" => "\\b", "\f" => "\\f" }.freeze
  # The selection's strings stay encoded, and are compared with what `json` makes of ours.
  STRING = /"(?:[^"\\]|\\.)*"/
  SELECTION = File.read(ENV["HANDRAIL_SELECTION"])
  LISTS = SELECTION.scan(/"(\w+)": \[((?:#{STRING}|, )*)\]/).map do |key, list|
    [key, list.scan(STRING).group_by(&:itself)]
  end.to_h

  @pid = Process.pid
  @sessions = 0
  @tests = {}
  @broken = []

  class << self
    # Runs a runner. One that a test starts is left alone.
    def session
      return yield(false) if @is_running || Process.pid != @pid
      start
      @is_running = true
      result = yield(true)
      @is_running = false
      finish
      result
    end

    def finish
      return if !@is_open || @is_running || Process.pid != @pid
      emit("done")
      @is_open = false
    end

    # Loads a test file, so that an error in it does not cost the other files their run.
    def isolated(path)
      return yield if @is_loading || @is_running
      begin
        @is_loading = true
        yield
      rescue ScriptError, StandardError => error
        @broken << unit(path)
        start
        emit("unloadable", why(error).merge(unit: unit(path))) if unit_wanted?(unit(path))
      ensure
        @is_loading = false
      end
    end

    # Takes a key, a file and a name for each test, in the order of their definitions.
    def plan(tests)
      seen = Hash.new(0)
      @left = Hash.new(0)
      @tests = {}
      tests.each do |key, path, name|
        file = unit(path)
        id = "#{file}::#{text(name)}"
        seen[id] += 1
        id += " ##{seen[id]}" if seen[id] > 1
        next if @broken.include?(file) || !unit_wanted?(file) || !test_wanted?(id)
        @tests[key] = { unit: file, id: id }
        @left[file] += 1
      end
      @left.each_key { |file| emit("found", unit: file) }
    end

    def wanted?(key)
      @tests.key?(key)
    end

    def started(key)
      return unless wanted?(key)
      emit("started", @tests[key])
      @tests[key][:seconds] = CLOCK.call(Process::CLOCK_MONOTONIC)
    end

    def ended(key, event, details = {})
      return unless wanted?(key)
      test = @tests[key]
      now = CLOCK.call(Process::CLOCK_MONOTONIC)
      emit(event, test.merge(details).merge(seconds: now - test.fetch(:seconds, now)))
      @left[test[:unit]] -= 1
      emit("unit_done", unit: test[:unit]) if @left[test[:unit]].zero?
    end

    def why(error)
      message = text(error.message).strip
      own = Array(error.backtrace).map { |line| text(line) }.reject { |line| line =~ /handrail_\w+\.rb/ }
      output = [message, *own.first(8)].join("\n")
      { message: message.lines.first(3).map(&:strip).join(" ")[0, 300], output: output[0, 6000] }
    end

    def unit(path)
      text(File.expand_path(path, FOLDER)).sub(/\A#{Regexp.escape(text(ROOT))}/, "")
    end

    private

    def start
      return if @is_open
      @is_open = true
      @sessions += 1
      [ENV, (Bundler::ORIGINAL_ENV if defined?(Bundler::ORIGINAL_ENV))].compact.each do |variables|
        variables.delete("HANDRAIL_RESULTS")
        variables["RUBYOPT"] &&= variables["RUBYOPT"].gsub(/ ?-r\S*handrail_runners/, "")
      end
      emit("began", can_skip: true)
    end

    def unit_wanted?(file)
      return true if LISTS["units"].key?(json(file))
      SELECTION.include?('"is_whole": true') && !LISTS["without"].key?(json(file))
    end

    def test_wanted?(id)
      @only ||= LISTS["only"].keys.group_by { |each| each.sub(/ \(run \d+\)"\z/, '"') }
      (@only.empty? || @only.key?(json(id))) && !LISTS["skip"].key?(json(id))
    end

    def emit(event, fields = {})
      pairs = fields.merge(event: event, session: "ruby #{@pid} #{@sessions}").map do |key, value|
        "\"#{key}\": #{value.is_a?(String) ? json(value) : value}"
      end
      REPORT.write("{#{pairs.join(', ')}}\n")
    end

    def text(value)
      value.to_s.dup.force_encoding("UTF-8").scrub
    end

    # As Python writes it.
    def json(value)
      escaped = text(value).gsub(/["\\]|[^ -~]/) do |character|
        ESCAPES[character] || character.encode("UTF-16BE").unpack("n*").map { |n| "\\u%04x" % n }.join
      end
      "\"#{escaped}\""
    end
  end
end
